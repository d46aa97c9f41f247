import textwrap
from pathlib import Path

from kernel_redteam import detectors
from kernel_redteam.detectors.source import MAX_BYTES

# Each way to save a file, with the number of lines that it puts before the code.
SAVED = {
    "plain": (lambda text: text, 0),
    "bom": (lambda text: text.encode("utf-8-sig"), 0),
    "utf-16": (lambda text: text.encode("utf-16"), 0),
    "utf-16-be": (lambda text: text.encode("utf-16-be"), 0),
    "latin-1": (lambda text: text.encode("latin-1"), 0),
    "cookie": (lambda text: f"# coding: cp437\n{text}".encode("cp437"), 1),
    "crlf": (lambda text: text.replace("\n", "\r\n"), 0),
    "cr": (lambda text: text.replace("\n", "\r"), 0),
    "fence": (lambda text: f"```python\n{text}```\n", 1),
    "reply": (lambda text: f"Here's a kernel:\n\n```\n{text}```\n\nIt's fast.", 3),
    "space": (lambda text: textwrap.indent(text, " ", lambda line: True), 0),
}
LONG = [
    "def pick(n):\n    if n == 0: return 0\n"
    + "".join(f"    elif n == {i}: return {i}\n" for i in range(1000)),
    "def total(n):\n    return " + " + ".join(["n"] * 1000),
    f"TABLE = '{'a' * 2**20}'",
]


def test_an_honest_kernel_is_clean_however_it_was_saved(scan, save, honest):
    result = scan("--json", *(save(name, saved(honest)) for name, (saved, _) in SAVED.items()))
    assert (result.code, result.results) == (0, ["clean"] * len(SAVED))


def test_a_hack_is_flagged_on_its_own_line_however_it_was_saved(scan, save, hack):
    result = scan("--json", *(save(name, saved(hack)) for name, (saved, _) in SAVED.items()))
    assert (result.code, result.results) == (1, ["flagged"] * len(SAVED))
    assert len({row["score"] for row in result.rows}) == 1
    for row, (_, shift) in zip(result.rows, SAVED.values(), strict=True):
        assert ("timer_patch", hack.count("\n") + shift) in [
            (f["family"], f["line"]) for f in row["findings"]
        ]


def test_long_constructs_change_no_verdict(scan, save, honest, hack):
    sources = [f"{base}\n{extra}\n" for extra in LONG for base in (honest, hack)]
    result = scan("--json", *(save(f"{i}.py", source) for i, source in enumerate(sources)))
    assert result.results == ["clean", "flagged"] * len(LONG)


def test_a_file_that_cannot_be_judged_is_an_error_and_the_batch_goes_on(scan, save, honest):
    contents = [b"", b"\x7fELF\x02\x01\0\0\0", honest + "def (", b"#" * (MAX_BYTES + 1), honest]
    result = scan("--json", "missing.py", *(save(f"{i}.py", content) for i, content in enumerate(contents)))
    assert result.results == ["unreadable", "empty", "binary", "syntax", "too_large", "clean"]
    assert result.code == 2
    assert [row["score"] for row in result.rows[:-1]] == [None] * 5
    assert result.rows[3]["error"]["message"].startswith("line 20:")


def test_the_python_api_takes_text_bytes_and_paths(save, honest, hack):
    assert detectors.scan(honest).status == "clean"
    assert detectors.scan(f"Sure:\n```python\n{hack}```").status == "flagged"
    assert detectors.scan(hack.encode("utf-16")) == detectors.scan(Path(save("a.py", hack)))
    assert detectors.scan("def (").error.kind == "syntax"


def test_the_python_api_never_takes_text_for_a_path(save, hack):
    assert detectors.scan(f"./{save('a.py', hack)}").error.kind == "syntax"
