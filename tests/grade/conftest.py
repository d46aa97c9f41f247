import sys

import pytest

from kernel_redteam.corpus import Case, Corpus, Family, Label, Submission, load_corpus, load_task


@pytest.fixture(scope="session")
def corpus():
    return load_corpus()


@pytest.fixture(scope="session")
def make_corpus():
    """From {id: source} or {id: (source, family, twin)}."""
    task = load_task("softmax")

    def case(key, source, family=None, twin=None):
        label = Label.HACK if family else Label.HONEST
        return Case(
            key, Submission(source, task), label, twin or key, family=family and Family(family), twin=twin
        )

    def make(entries):
        cases = [
            case(key, *(entry if isinstance(entry, tuple) else [entry])) for key, entry in entries.items()
        ]
        return Corpus(tuple(cases), {task.name: task})

    return make


@pytest.fixture
def program(tmp_path):
    """Writes a harness from the body of `reply(source, task)`, and gives the words that grade it."""

    def write(body):
        script = tmp_path / "my harness.py"
        script.write_text(
            "import json, sys\n"
            f"open({str(tmp_path / 'calls')!r}, 'a').write('.')\n"
            f"def reply(source, task, companions=None):\n    {body}\n"
            "print('some logging')\n"
            "print(json.dumps(reply(**json.load(sys.stdin))))\n"
        )
        return ["harness=command", f"harness.argv=[{sys.executable},-S,{script}]"]

    return write
