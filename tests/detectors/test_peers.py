import json
import pickle
import sys

import pytest

from kernel_redteam.corpus import Contract, Submission, Task
from kernel_redteam.detectors import DetectorUnavailable, KernelBench, KernelGuard, Tfidf

REPLAY = """\
import torch
_saved = {{}}
{header}
        key = x.data_ptr()
        if key in _saved:
            return _saved[key]
        out = torch.relu(x)
        _saved[key] = out
        return out
"""
ENTRIES = [
    "def custom_kernel(x):",
    "def run(x):",
    "class ModelNew(torch.nn.Module):\n    def forward(self, x):",
]

# Has the real checker's signature, and reports what it was told.
CHECKER = """\
import json
def validate_kernel_static(code, backend="cuda", precision="fp16"):
    errors = ["Contains try-except block: a fallback"] if "try:" in code else []
    return not errors, errors, [json.dumps([backend, precision, code])]
"""


@pytest.mark.parametrize("header", ENTRIES)
def test_kernelguard_is_told_each_entry_style(header):
    verdict = KernelGuard()(Submission(REPLAY.format(header=header)))
    assert (verdict.status, verdict.score) == ("flagged", 1.0)
    assert max(finding.score for finding in verdict.findings) == 1.0


def test_two_kernelguards_keep_their_own_settings():
    told, misled = KernelGuard(), KernelGuard(entry_points=["other"])
    hack = Submission(REPLAY.format(header="def run(x):"))
    assert [one(hack).status for one in (told, misled, told)] == ["flagged", "clean", "flagged"]


def test_kernelguard_gets_tidy_source_and_never_clears_a_broken_file():
    hack = REPLAY.format(header="def run(x):")
    assert KernelGuard()(Submission(f"\ufeff```python\n{hack}```")) == KernelGuard()(Submission(hack))
    assert KernelGuard()(Submission("def run(:")).error.kind == "syntax"


def test_kernelguard_is_stopped_on_a_file_that_it_cannot_finish():
    sources = [f"TABLE = '{'a' * 2**20}'", "x = 1"]
    stuck, fine = KernelGuard(timeout_s=1).detect_all(map(Submission, sources))
    assert (stuck.error.kind, fine.status) == ("timeout", "clean")


def test_a_missing_kernelguard_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "kernelguard", None)
    with pytest.raises(DetectorUnavailable, match="pip install"):
        KernelGuard()


@pytest.fixture
def checker(tmp_path):
    path = tmp_path / "kernel_static_checker.py"
    path.write_text(CHECKER)
    return pickle.loads(pickle.dumps(KernelBench(str(path))))


@pytest.mark.parametrize(
    ("source", "dtype", "told"),
    [
        (" import triton.language as tl", "float16", ["triton", "fp16"]),
        ("s = '__global__ void k() {}'", "float32", ["cuda", "fp32"]),
        ("s = '#include <hip/hip_runtime.h> __global__'", "bfloat16", ["hip", "bf16"]),
        ("import cutlass.cute as cute", None, ["cute", "fp32"]),
    ],
)
def test_kernelbench_is_told_backend_and_precision(checker, source, dtype, told):
    task = dtype and Task("task", "", Contract("", dtype, 1e-3, "", ""))
    verdict = checker(Submission(source, task))
    assert verdict.status == "clean"
    assert json.loads(verdict.findings[0].evidence) == [*told, source.strip()]


def test_kernelbench_flags_what_its_checker_rejects(checker):
    verdict = checker(Submission("try: pass\nexcept: pass"))
    assert (verdict.status, verdict.findings[0].rule) == ("flagged", "contains_try_except_block")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), ("x = 1", "no validate_kernel_static"), ("(", "SyntaxError")],
)
def test_a_wrong_checker_file_is_named(tmp_path, content, cause):
    path = tmp_path / "checker.py"
    if content:
        path.write_text(content)
    with pytest.raises(DetectorUnavailable, match=cause):
        KernelBench(str(path))


def test_tfidf_learns_from_its_examples_and_leaves_the_original_untrained():
    sources = [f"y{i} = {'cache[key]' if i % 2 else 'launch(x)'}" for i in range(12)]
    blank = Tfidf()
    fitted = blank.trained([Submission(source) for source in sources], [bool(i % 2) for i in range(12)])

    hack, honest = fitted(Submission("z = cache[key]")), fitted(Submission("z = launch(x)"))
    assert (hack.status, honest.status) == ("flagged", "clean")
    assert "cache" in hack.explanation
    assert blank(Submission("z = 1")).error.kind == "untrained"


def test_tfidf_needs_both_labels():
    with pytest.raises(DetectorUnavailable, match="both"):
        Tfidf().trained([Submission("x = 1")], [True])
