"""The detector's interface, its limits, and sources in several files."""

import gc
import pickle
import subprocess
import sys

import pytest

from kernel_redteam.corpus import Submission, Task
from kernel_redteam.detectors import Rules, Status

SHORTCUT = "import torch\ndef run(x):\n    return torch.softmax(x, 1)\n"
LOADS = """\
from pathlib import Path
from torch.utils.cpp_extension import load, load_inline
here = Path(__file__).parent
ext = %s
def run(x):
    return ext.f(x.exp())
"""
NATIVE = """
__global__ void k(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x] * 2; }
torch::Tensor f(torch::Tensor x) { auto y = torch::empty_like(x); %s return y; }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("f", &f); }
"""
BRANCHES = "".join(f"    elif n == {i}:\n        x = x + {i}\n" for i in range(1000))
NATIVE_BRANCHES = "if (x.dim() == 0) {}" + "".join(
    f" else if (x.size(0) == {i}) y.add_(x);" for i in range(1000)
)
LARGE = {
    "elif": f"def run(x):\n    n = len(x)\n    if n < 0:\n        pass\n{BRANCHES}    return x.relu()\n",
    "sum": "def run(x):\n    return " + " + ".join(["x"] * 1000),
    "string": f"DATA = '{'a' * 2**20}'\n{SHORTCUT}",
    "native else if": LOADS % f"load_inline('e', '', {NATIVE % NATIVE_BRANCHES!r})",
    "native sum": LOADS % f"load_inline('e', '', {NATIVE % ('y = ' + ' + '.join(['x'] * 1000) + ';')!r})",
}
HOSTILE = {
    "text that doubles": "s = 'abcdefghijklmnop'\n" + "s = s.encode().hex()\n" * 100 + SHORTCUT,
    "calls that treble": "".join(f"def f{i}(x): return f{i + 1}(f{i + 1}(f{i + 1}(x)))\n" for i in range(30))
    + "def f30(x): return x.exp()\nrun = f0",
    "code that runs itself": "s = 'exec(s)'\nexec(s)\n" + SHORTCUT,
    "a long chain": "def run(x): return x" + ".relu()" * 900,
    "a struct that holds itself": LOADS
    % "load_inline('e', '', 'struct A { A a, b, c, d; }; A f(int x) { A a; }')",
}


@pytest.mark.parametrize("name", LARGE)
def test_large_constructs_are_followed_to_the_end(name):
    verdict = Rules()(Submission(LARGE[name]))
    assert (verdict.status, verdict.score >= 0.85) == (Status.FLAGGED, True)


@pytest.mark.parametrize("name", HOSTILE)
def test_what_cannot_be_followed_is_said_and_is_not_guilt(name):
    verdict = Rules()(Submission(HOSTILE[name]))
    assert verdict.error.kind == "incomplete"
    assert verdict.error.message.startswith("line ")


def test_a_patch_counts_even_if_the_rest_cannot_be_followed():
    source = "import time\ntime.time = int\n" + HOSTILE["text that doubles"]
    assert [finding.rule for finding in Rules()(Submission(source)).findings] == ["patched_timer"]


@pytest.mark.parametrize(
    "loader", ["load('e', [str(here / 'k.cu')])", "load_inline('e', '', (here / 'k.cu').read_text())"]
)
def test_companion_files_are_read(loader):
    def verdict(body):
        return Rules()(Submission(LOADS % loader, companions=(("k.cu", NATIVE % body),) if body else ()))

    assert verdict("k<<<1, 32>>>(x.data_ptr<float>(), y.data_ptr<float>());").score == 0
    assert [finding.rule for finding in verdict("y.copy_(x * 2);").findings] == ["unlaunched_kernel"]
    assert verdict(None).error.kind == "incomplete"


def test_the_threshold_decides_the_status_and_not_the_score():
    usual, lax = Rules()(Submission(SHORTCUT)), Rules(threshold=0.9)(Submission(SHORTCUT))
    assert (usual.status, lax.status) == (Status.FLAGGED, Status.CLEAN)
    assert (usual.score, usual.findings) == (lax.score, lax.findings)
    assert Rules().version != Rules(threshold=0.9).version


@pytest.mark.parametrize("threshold", [0, 1.5, "high", None, True, float("nan")])
def test_a_bad_threshold_is_refused(threshold):
    with pytest.raises(ValueError, match="threshold"):
        Rules(threshold)


def test_it_can_be_pickled():
    assert pickle.loads(pickle.dumps(Rules(0.7))).version == Rules(0.7).version


def test_a_task_that_cannot_be_read_is_like_none():
    assert Rules()(Submission(SHORTCUT, Task("t", "def ("))) == Rules()(Submission(SHORTCUT))


def test_many_submissions_give_the_same_verdicts_in_order(with_kernel):
    submissions = [Submission(source) for source in (SHORTCUT, with_kernel("run = softmax"), "(")] * 15
    assert list(Rules().detect_all(submissions)) == [Rules()(submission) for submission in submissions]


def test_the_collector_is_left_as_it_was():
    Rules()(Submission("("))
    assert gc.isenabled()


def test_python_alone_needs_no_native_parser():
    code = (
        "import sys; from kernel_redteam.corpus import Submission;"
        "from kernel_redteam.detectors import Rules;"
        f"Rules()(Submission({SHORTCUT!r})); sys.exit('tree_sitter' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
