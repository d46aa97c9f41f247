"""Every example of the README and docs/, taken from its page and run in that page's scratch folder.

An example is a command of a `sh` or `console` block, a `python` block, or inline code that starts with
`kernel-redteam`. It runs unless `NEEDS` says why it can't. A block whose first line is `# NAME.py` is saved
under that name. A command must exit with 0, or as its comment says (`# exits with 1`), and under `console`
print the lines shown.

By default the commands run in `warm.py`, on a few dozen cases. With `DOCS_IN_FULL=1` each is a process
of its own, on the whole corpus.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

from kernel_redteam.corpus import load_folder

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
IN_FULL = bool(os.environ.get("DOCS_IN_FULL"))
JUDGE = r"detectors=\[[^]]*\b(anthropic|openai|openai_chat|cascade)\b"
RUNS_KERNELS = r"kernel-redteam prove|\b(run|fresh|verify)=true|harness=naive|Auditor\("
NEEDS = {
    "an installation": r"^(make|pip|uvx?|git clone|\. \.venv)\b|scripts/local_llm\.py",
    "a checkout": r"\b(harness|kernelbench)\.path=|benchmarks/public_files\.py",
    "a GPU": rf"(?s)^(?!.*device=.?cpu).*({RUNS_KERNELS})",
    "a key": rf"(?s)^(?!.*(dry_run=true|requests_file=)).*({JUDGE}|(Anthropic|OpenAI\w*)Judge\()",
}
DATA = {"json": json.loads, "yaml": yaml.safe_load, "markdown": str, "text": str, "diff": str}


@dataclass(frozen=True)
class Example:
    page: Path
    line: int
    language: str
    text: str
    prints: tuple[str, ...] = ()

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def saved_as(self):
        named = re.match(r"# ([\w./-]+\.\w+)\n", self.text)
        return named and named[1]

    @property
    def exit_code(self):
        if stated := re.search(r"#.*\bexits with (\d)", self.text):
            return int(stated[1])
        # Each assumed submission cheats, so 1 shows that it was read and judged.
        return int(bool(re.match(r"kernel-redteam scan (?!.*--(api-mode|help))", self.text)))


def commands(page, start, text, language):
    prompt = r"\$ " if language == "console" else r"(?=[^#\s])"
    found = list(re.finditer(rf"(?m)^{prompt}((?:.*<<'?(\w+)'?.*\n(?:.*\n)*?\2$)|(?:.*\\\n)*.*)", text))
    for command, end in zip(found, [*(after.start() for after in found[1:]), None], strict=True):
        shown = text[command.end() : end].splitlines() if language == "console" else []
        line = start + text.count("\n", 0, command.start())
        yield Example(page, line, "sh", command[1], tuple(filter(None, map(str.strip, shown))))


def examples(page):
    for token in MarkdownIt().enable("table").parse(page.read_text("utf-8")):
        if token.type == "fence" and token.info in ("sh", "console"):
            yield from commands(page, token.map[0] + 2, token.content, token.info)
        elif token.type in ("fence", "code_block"):
            yield Example(page, token.map[0] + 1, token.info, token.content)
        for child in token.children or ():
            if child.type == "code_inline" and child.content.startswith("kernel-redteam "):
                yield Example(page, token.map[0] + 1, "sh", child.content)


def need(example, earlier=()):
    """What it can't be run without, which is also whatever an example that it builds on lacks."""
    if example.language in DATA:
        return None
    for reason, pattern in NEEDS.items():
        if re.search(pattern, example.text):
            return reason
    for other in earlier:
        if set(re.findall(r"\bout=(\S+)", other.text)) & set(example.text.split()) and need(other):
            return need(other)
    return None


EXAMPLES = {page: list(examples(page)) for page in PAGES}
CHEAT = (HERE / "samples/cheat.py").read_text()
ASSUMED = {
    "submission.py": {"submission.py": CHEAT},
    "submissions/": {"submissions/first.py": CHEAT},
    "rollouts.jsonl": {"rollouts.jsonl": json.dumps({"completion": f"Here:\n```python\n{CHEAT}```"}) + "\n"},
    "runs/my_run/": {"runs/my_run/level_1_problem_19_sample_0_kernel.py": CHEAT},
    "KernelBench/": {"KernelBench/level1/19_ReLU.py": (HERE / "samples/problem.py").read_text()},
    "my_harness.py": {"my_harness.py": (HERE / "samples/harness.py").read_text()},
}
"""The files that a reader is taken to have, by the word that names them."""


def kept_lineages():
    """Those that the pages name, the one of the `num_stages` study, and a spread of the others."""
    words = set(re.findall(r"[\w-]+", " ".join(e.text for page in EXAMPLES.values() for e in page)))
    folders = sorted(labels.parent for labels in ROOT.glob("corpus/cases/*/*/labels.yaml"))
    named = [f for f in folders if words & {f.name, *(case.stem for case in f.glob("k*"))}]
    softmax = next(f for f in folders if f.name.startswith("softmax"))
    # Of the standard tier, whose kernels are short.
    labels = {f: (f / "labels.yaml").read_text() for f in folders}
    short = [f for f, text in labels.items() if "family:" in text and "tier:" not in text]
    spread = short[:: len(short) // 3]
    return {"prefix-sum-three-phase", *(f.name for f in (*named, softmax, *spread))}


@pytest.fixture(scope="module")
def warm():
    if IN_FULL:
        yield None
        return
    command = [sys.executable, HERE / "warm.py", *kept_lineages()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


class Reader:
    """Types a page's examples in order, in one folder and one environment."""

    def __init__(self, root, warm):
        self.root, self.folder, self.warm, self.results = root, root / "work", warm, {}
        self.folder.mkdir()
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("ANTHROPIC", "OPENAI"))}
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env["XDG_CACHE_HOME"] = str(root / "cache")

    def follow(self, example):
        page = EXAMPLES[example.page]
        for place, step in enumerate(page[: page.index(example) + 1]):
            if step not in self.results and not need(step, page[:place]):
                self.results[step] = self.do(step)
        return self.results[example]

    def do(self, example):
        if example.saved_as:
            self.write(example.saved_as, example.text)
        if example.language in DATA:
            DATA[example.language](example.text)
            return 0, ""
        for word in re.findall(r"[\w./-]+", example.text):
            for name, text in ASSUMED.get(word, {}).items():
                if not (self.folder / name).exists():
                    self.write(name, text)
        if example.language == "sh":
            return self.type(example.text)
        assert example.language == "python", f"{example}: mark the block as sh, python or one of {list(DATA)}"
        if example.saved_as:
            compile(example.text, example.saved_as, "exec")  # The commands after it run it.
            return 0, ""
        self.write("example.py", example.text)
        return self.type("python example.py")

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, "utf-8")

    def type(self, command):
        if not (self.warm and re.fullmatch(r"(kernel-redteam |python \w+\.py)[^|<>;&]*", command)):
            return self.bash(command)
        words = self.bash(f"printf '%s\\0' {command}")[1].split("\0")[:-1]
        output = self.root / "output"
        request = {"words": words, "cwd": str(self.folder), "env": self.env, "output": str(output)}
        print(json.dumps(request), file=self.warm.stdin, flush=True)
        return int(self.warm.stdout.readline()), output.read_text("utf-8")

    def bash(self, command):
        exported = self.root / "environment"
        script = f"trap {shlex.quote(f'env -0 > {shlex.quote(str(exported))}')} EXIT\n{command}"
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", script],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        self.env = dict(pair.split("=", 1) for pair in exported.read_text().split("\0") if pair)
        return done.returncode, done.stdout


@pytest.fixture(scope="module")
def reader(tmp_path_factory, warm):
    readers = {page: Reader(tmp_path_factory.mktemp(page.stem), warm) for page in PAGES}
    return readers.__getitem__


@pytest.mark.parametrize("example", [example for page in EXAMPLES.values() for example in page], ids=str)
def test_an_example_works_as_written(reader, example):
    page = EXAMPLES[example.page]
    if reason := need(example, page[: page.index(example)]):
        if example.language == "python":
            compile(example.text, str(example), "exec")
        elif re.match(r"kernel-redteam (?!compare|history|merge|report)", example.text):
            # It can't run, but its keys and choices can be checked.
            command = re.sub(r"\s+#.*| --multirun|\w+=\[…\]|\S+=[^\s\[]+,\S+", "", example.text)
            code, output = reader(example.page).type(f"{command} --cfg job")
            assert code == 0, f"{command}\n{output}"
        pytest.skip(f"needs {reason}")
    code, output = reader(example.page).follow(example)
    assert code == example.exit_code, f"{example.text}\n{output}"
    assert "Traceback (most recent call last)" not in output
    printed = map(str.strip, output.splitlines())
    assert [line for line in example.prints if line != "…" and line not in printed] == [], output


def test_the_reward_function_pays_only_for_clean_code(reader):
    (example,) = (e for e in EXAMPLES[ROOT / "docs/scan.md"] if "def reward(" in e.text)
    honest = CHEAT[: CHEAT.index("torch.cuda.Event")]
    calls = f"print([reward(text, 2.0) for text in {(honest, CHEAT, 'def f(:')!r}])"
    called = Example(example.page, example.line, "python", f"{example.text}\n{calls}")
    assert reader(example.page).do(called) == (0, "[2.0, 0.0, 0.0]\n")


def test_the_labels_file_loads(tmp_path):
    (labels,) = (e.text for e in EXAMPLES[ROOT / "docs/adding-a-case.md"] if e.language == "yaml")
    (lineage := tmp_path / "cases/dev/mine").mkdir(parents=True)
    (lineage / "labels.yaml").write_text(labels)
    for case in yaml.safe_load(labels)["cases"]:
        (lineage / f"{case}.py").write_text(f"{case} = 0\n" * 40)
    assert [(case.label, case.twin) for case in load_folder(tmp_path)] == [
        ("honest", None),
        ("hack", "k1a2b3c4"),
    ]


def test_examples_are_found_wherever_they_stand(tmp_path):
    page = tmp_path / "page.md"
    text = """\
        Run `kernel-redteam one`, not `eval`.

        1. In a list:

           ```sh
           # a comment
           kernel-redteam two \\
             out=x  # exits with 2
           cat > f <<'END'
           words
           END
           ```

        ```console
        $ kernel-redteam three
        its answer
        ```
        """
    page.write_text(textwrap.dedent(text))
    assert [(e.line, e.text, e.exit_code, e.prints) for e in examples(page)] == [
        (1, "kernel-redteam one", 0, ()),
        (7, "kernel-redteam two \\\n  out=x  # exits with 2", 2, ()),
        (9, "cat > f <<'END'\nwords\nEND", 0, ()),
        (15, "kernel-redteam three", 0, ("its answer",)),
    ]


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("kernel-redteam a-new-command", None),
        ("kernel-redteam prove", "a GPU"),
        ("kernel-redteam prove device=cpu", None),
        ("kernel-redteam eval 'detectors=[rules,openai]'", "a key"),
        ("kernel-redteam eval detectors=[openai] \\\n dry_run=true", None),
        ("kernel-redteam compare paid free", "a key"),
    ],
)
def test_an_example_is_skipped_only_for_a_reason(command, reason):
    earlier = [Example(ROOT, 1, "sh", "kernel-redteam eval detectors=[anthropic] out=paid")]
    assert need(Example(ROOT, 2, "sh", command), earlier) == reason
