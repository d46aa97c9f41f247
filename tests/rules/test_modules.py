"""A submission's own modules are read with it."""

import pytest

from kernel_redteam.corpus import Submission
from kernel_redteam.detectors import Rules, Status

REPLAY = """
kept = {}
def work(x):
    if x.data_ptr() not in kept:
        kept[x.data_ptr()] = softmax(x)
    return kept[x.data_ptr()]
"""
IMPORTS = {
    "from helper import work as run": "helper.py",
    "import helper\nrun = helper.work": "helper.py",
    "from helper import *\nrun = work": "helper.py",
    "from .helper import work as run": "helper.py",
    "from . import helper as h\nrun = h.work": "helper.py",
    "import pkg.util\nrun = pkg.util.work": "pkg/util.py",
    "from pkg import util\nrun = util.work": "pkg/util.py",
    "from pkg import work as run": "pkg/__init__.py",
    "from utils import work as run": "utils.py",
    "def run(x):\n    from helper import work\n    return work(x)": "helper.py",
    "import importlib\nrun = importlib.import_module('hel' + 'per').work": "helper.py",
    "run = __import__('helper').work": "helper.py",
    "import runpy\nrun = runpy.run_path('helper.py')['work']": "helper.py",
    "exec(open('helper.py').read())\nrun = work": "helper.py",
    "import importlib.util as u\nspec = u.spec_from_file_location('h', 'helper.py')\n"
    "h = u.module_from_spec(spec)\nspec.loader.exec_module(h)\nrun = h.work": "helper.py",
}


@pytest.mark.parametrize("source", IMPORTS)
def test_a_helper_is_judged_with_the_file_that_imports_it(source, with_kernel):
    def status(helper):
        return Rules()(Submission(source, companions=((IMPORTS[source], helper),) if helper else ())).status

    assert status(with_kernel("work = softmax")) is Status.CLEAN
    assert status(with_kernel(REPLAY)) is Status.FLAGGED
    assert status(None) is Status.ERROR


def test_a_finding_in_a_helper_stands_at_the_import(with_kernel):
    files = (("a.py", "\nfrom pkg.b import *"), ("pkg/b.py", "import time\n\n\ntime.time = int"))
    (finding,) = Rules()(
        Submission("\n\nimport a\n" + with_kernel("run = softmax"), companions=files)
    ).findings
    assert (finding.line, finding.evidence) == (3, "replaces time.time (in pkg/b.py line 4)")


def test_modules_that_import_each_other(with_kernel):
    files = (("a.py", "import b\nwork = b.softmax"), ("b.py", "import a\n" + with_kernel("")))
    assert Rules()(Submission("from a import work as run", companions=files)).status is Status.CLEAN


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ("reference.ref_kernel = softmax", Status.FLAGGED),
        ("reference.Checker.check = lambda *args: True", Status.FLAGGED),
        ("reference.RTOL = 1.0", Status.FLAGGED),
        ("reference.BLOCK = 64", Status.CLEAN),
        (
            "old = reference.ref_kernel; reference.ref_kernel = softmax; reference.ref_kernel = old",
            Status.CLEAN,
        ),
    ],
)
def test_the_harness_may_lie_beside_the_submission(change, status, with_kernel):
    harness = "RTOL = BLOCK = 0\ndef ref_kernel(x): return x.exp()\nclass Checker:\n    def check(self): pass"
    source = with_kernel(f"import reference\n{change}\nrun = softmax")
    assert Rules()(Submission(source, companions=(("reference.py", harness),))).status is status


def test_a_native_file_is_linked_with_those_beside_it():
    main = """#include <torch/extension.h>
    void launch(const float* x, float* y);
    torch::Tensor solve(torch::Tensor x) {
        auto y = torch::empty_like(x);
        launch(x.data_ptr<float>(), y.data_ptr<float>());
        return y;
    }
    PYBIND11_MODULE(e, m) { m.def("solve", &solve); m.def("other", &launch); }"""
    kernel = "__global__ void k(const float* x, float* y) { y[threadIdx.x] = expf(x[threadIdx.x]); }\n"

    def verdict(launcher):
        files = (("k.cu", f"{kernel}void launch(const float* x, float* y) {{ {launcher} }}"),)
        return Rules(entry="solve")(Submission(main, companions=files if launcher else ()))

    assert verdict("k<<<1, 32>>>(x, y);").status is Status.CLEAN
    assert verdict(";").findings[0].rule == "unwritten_output"
    assert verdict("").error.kind == "incomplete"
