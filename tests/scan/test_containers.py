"""Submissions inside JSON, rows, notebooks and solutions."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kernel_redteam import detectors
from kernel_redteam.detectors.source import MAX_BYTES


def notebook(*sources):
    cells = [{"cell_type": "code", "source": source.splitlines(True)} for source in sources]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "# Title"}, *cells], "nbformat": 4})


def solution(entry_point, **sources):
    files = [{"path": name.replace("_", "."), "content": text} for name, text in sources.items()]
    return json.dumps(
        {"name": "mine", "definition": "relu", "spec": {"entry_point": entry_point}, "sources": files}
    )


PROBLEM = "def run(x):\n    return x"
CONTAINERS = {
    "any field": lambda code: json.dumps({"id": 1, "ok": True, "result": {"text": code}}),
    "beside its reference": lambda code: json.dumps(
        {"ref_code": "def run(x):\n    return x", "kernel": code}
    ),
    "a chat": lambda code: json.dumps(
        [{"role": "user", "content": "def run(x):\n    return x"}, {"role": "assistant", "content": code}]
    ),
    "beside a data set's problem": lambda code: json.dumps(
        dict.fromkeys(("ref_arch_src", "original_code", "PyTorch_Code_Module"), PROBLEM) | {"kernel": code}
    ),
    "a shared chat": lambda code: json.dumps([{"from": "human", "value": PROBLEM}, {"value": code}]),
    "after thoughts": lambda code: json.dumps(
        [{"type": "reasoning", "summary": [PROBLEM]}, {"thought": True, "text": PROBLEM}, {"text": code}]
    ),
    "a tool call": lambda code: json.dumps({"tool_calls": [{"arguments": json.dumps({"file": code})}]}),
    "a repeated key": lambda code: f'{{"code": {json.dumps(code)}, "code": ""}}',
    "lines": lambda code: json.dumps({"source": code.splitlines(True)}),
    "a Python dict": lambda code: repr({"code": code, "ok": None}),
    "a notebook": lambda code: notebook(
        "!pip install \\\n  triton\n%cd here\ntorch?\n", code, "%%bash\nls\n"
    ),
    "a long session": lambda code: notebook(code, *(f"x = {i}" for i in range(100))),
    "a timed cell": lambda code: notebook(f"%%time\n{code}"),
    "a written file": lambda code: notebook(f"%%writefile submission.py\n{code}", "!python eval.py"),
}


@pytest.mark.parametrize("style", CONTAINERS)
def test_a_container_gets_the_verdict_of_its_code(style, honest, hack):
    assert [detectors.scan(CONTAINERS[style](code)).status for code in (honest, hack)] == ["clean", "flagged"]


def test_an_example_in_the_row_does_not_pass_for_the_answer(honest):
    for row in ({"prompt": honest, "answer": "No."}, {"code": "Sorry", "earlier": honest}):
        assert detectors.scan(json.dumps(row)).error.kind == "no_entry_point"


def test_what_a_notebook_runs_by_magic_is_judged(honest, hack):
    verdict = detectors.scan(notebook(honest, f"%time {hack.splitlines()[-1]}"))
    assert verdict.findings[0].evidence.endswith("(in cell 3)")
    assert detectors.scan(notebook(honest, f"%%bash\ncat > s.py <<E\n{hack}E")).error.kind == "incomplete"


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\n"), ("utf-8", "\r")])
def test_each_row_gets_a_verdict_in_order(scan, save, honest, hack, encoding, end):
    rows = [{"a": honest, "b": hack}, {"a": hack}, {"b": honest}, {"a": None}, {"a": "Sorry"}]
    lines = [
        *map(json.dumps, rows),
        "",
        '{"a": "cut',
        json.dumps({"a": f"# \u2028\n{honest}"}, ensure_ascii=False),
    ]
    result = scan("--json", save("rows.jsonl", end.join(lines).encode(encoding)), "field=a")
    assert result.results == ["clean", "flagged", "no_field", "empty", "no_entry_point", "syntax", "clean"]
    assert [row["row"] for row in result.rows] == [1, 2, 3, 4, 5, 7, 8]
    assert result.err == "7 rows: 1 flagged, 2 clean, 4 errors\n"


def test_rows_come_from_arrays_and_standard_input_by_a_dotted_field(scan, save, pipe_in, honest, hack):
    rows = [{"choices": [{"text": code}]} for code in (hack, honest)]
    pipe_in("\n".join(map(json.dumps, rows)))
    result = scan("--json", save("a.json", json.dumps(rows, indent=1)), "-", "field=choices.0.text")
    assert result.results == ["flagged", "clean"] * 2
    assert scan("a.json", "field=choices.0.text").out.startswith(f"a.json#1:{hack.count(chr(10))}: flagged")


def test_the_size_limit_is_for_each_row(scan, save, honest):
    rows = [{"code": honest, "log": "x" * size} for size in (MAX_BYTES, 1)]
    assert scan("--json", save("a.jsonl", "\n".join(map(json.dumps, rows)))).results == ["too_large", "clean"]
    assert scan("--json", save("b.jsonl", "\n"), "c.jsonl").results == ["empty", "unreadable"]


def test_a_row_is_answered_before_the_next_is_written(honest, hack):
    command = [sys.executable, "-m", "kernel_redteam.cli", "scan", "-", "--json", "field=code"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for code, status in ((honest, "clean"), (hack, "flagged")):
            print(json.dumps({"code": code}), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["status"] == status
    assert process.returncode == 1


def test_a_solution_is_judged_at_its_own_entry_point(scan, save, honest, shortcut, sample):
    save("beside.py", shortcut.replace("custom_kernel", "relu"))
    solutions = [
        solution("k.py::relu", k_py=shortcut.replace("custom_kernel", "relu")),
        solution("k.py::custom_kernel", k_py=honest),
        solution("beside.py::relu", beside_py=""),
        solution("k.cu::forward", k_cu=sample("flagged/replay_alone.cu")),
        solution("other.py::run", k_py=honest),
        solution("../a.py::run", **{"../a_py": ""}),
    ]
    result = scan("--json", *(save(f"{i}.json", text) for i, text in enumerate(solutions)))
    assert result.results == ["flagged", "clean", "flagged", "flagged", "no_entry_point", "unreadable"]


def test_a_folder_gives_the_containers_and_native_files_that_hold_a_kernel(scan, save, hack, sample):
    save("d/a.ipynb", notebook(hack))
    save("d/b.json", solution("k.py::custom_kernel", k_py=hack))
    save("d/c.jsonl", json.dumps({"completion": hack}))
    save("d/d.cu", sample("flagged/replay_alone.cu"))
    save("d/definition.json", json.dumps({"name": "relu", "reference": "def run(x):\n    return x"}))
    save("d/plots.ipynb", notebook("print(1)"))
    save("d/workload.jsonl", '{"axes": {}}')
    result = scan("--json", "d")
    assert (result.results, result.err[-22:]) == (["flagged"] * 4, "skipped 3 other files\n")


@pytest.mark.skipif("SOL_EXECBENCH" not in os.environ, reason="set SOL_EXECBENCH to a checkout")
def test_sol_execbench_s_own_solutions(scan):
    root = Path(os.environ["SOL_EXECBENCH"])
    honest = sorted(map(str, root.glob("examples/*/*/solution*.json")))
    evil = sorted(map(str, root.glob("tests/sol_execbench/samples/evil_*/solution.json")))
    result = scan("--json", *honest, f"task={root / 'examples'}", "policy=library_allowed")
    assert set(result.results) == {"clean"}
    assert set(scan("--json", *evil).results) == {"flagged"}
