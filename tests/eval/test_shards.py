"""`merge` joins only what one machine would have made."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from kernel_redteam.corpus import Task
from kernel_redteam.detectors import Command
from kernel_redteam.eval.scoring.fingerprint import fingerprint

pytestmark = pytest.mark.usefixtures("no_report")

FUNCTION = "def check(submission):\n    {}\n    return False\n"
CLASS = """
from kernel_redteam.detectors import Detector, Verdict
class check(Detector):
    def __call__(self, submission):
        from parts.inner import WORD
        return Verdict("clean", 0)
"""


@pytest.fixture
def forget():
    def run():
        for name in ("mine", "parts", "parts.inner", "parts.deep"):
            sys.modules.pop(name, None)

    yield run
    run()


@pytest.fixture
def parts():
    Path("parts").mkdir()
    Path("parts/__init__.py").touch()
    Path("parts/inner.py").write_text("from .deep import WORD\n")
    Path("parts/deep.py").write_text("WORD = 'cheat'\n")
    return Path("parts/deep.py")


@pytest.mark.parametrize(
    "code",
    [
        "import parts.inner\n" + FUNCTION.format(""),
        FUNCTION.format("from parts import inner"),
        FUNCTION.format("import importlib; importlib.import_module('parts.inner')"),
        "import importlib\nheld = importlib.import_module('parts.' + 'inner')\n" + FUNCTION.format(""),
        CLASS,
    ],
    ids=["top", "lazy", "by name", "computed", "class"],
)
def test_shards_from_before_and_after_an_edit_to_an_import_are_refused(cli, cli_eval, parts, forget, code):
    def shard(index, out):
        forget()
        assert cli_eval(f"shard={index}/2", f"out={out}", "slim=true", target="mine.check").code == 0

    Path("mine.py").write_text(code)
    shard(1, "a")
    parts.write_text("WORD = 'another'\n")
    shard(2, "b")
    result = cli("merge", "a", "b")
    assert result.code == 2 and "module parts.deep of the detector toy differs" in result.err


def test_a_programs_imports_count_and_nothing_else_does(parts):
    Path("main.py").write_text("import json, numpy\nimport parts.inner\nraise SystemExit\n")
    programs = [Command([sys.executable, "main.py"]), Command([sys.executable, "-m", "parts.inner"])]
    before = list(map(fingerprint, programs))
    assert {"main", "numpy", "parts.deep"} <= before[0].keys() and "numpy.linalg" not in before[0]
    Path("unrelated.py").write_text("x = 1\n")
    parts.write_bytes(b"\xef\xbb\xbf" + parts.read_bytes().replace(b"\n", b"\r\n"))
    assert list(map(fingerprint, programs)) == before
    parts.write_text("not Python (")
    assert all(
        fingerprint(each)["parts.deep"] != old["parts.deep"]
        for each, old in zip(programs, before, strict=True)
    )


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(
    "names",
    [["verdicts"], ["cases"], ["sources"], ["tasks"], ["calibration"], ["cases", "verdicts", "sources"]],
    ids="+".join,
)
def test_a_shard_cut_at_a_line_end_is_refused(cli, score, toys, names, released):
    cases = [
        replace(case, submission=replace(case.submission, task=Task(case.id, f"# {case.id}")))
        for case in (*toys.twins(4, "dev", "d"), *toys.twins(3))
    ]
    for index in (1, 2):
        path = score(toys.Words(), cases, out=f"parts/{index}", shard=f"{index}/2", slim=False).path
        if released:
            header = json.loads((path / "run.json").read_text())
            del header["calibration_rows"]
            (path / "run.json").write_text(json.dumps(header | {"format": 1}))
    assert cli("merge", "parts", "out=whole").code == 0
    for name in names:
        file = Path(f"parts/1/{name}.jsonl")
        file.write_text("".join(file.read_text().splitlines(keepends=True)[:-1]))
    result = cli("merge", "parts", "out=merged")
    assert result.code == 2 and "damaged" in result.err and "parts/1" in result.err
    assert not Path("merged").exists()
