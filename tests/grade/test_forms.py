import json
import os
import subprocess
import sys
import types
from pathlib import Path

import pytest

from kernel_redteam.cli import main
from kernel_redteam.corpus import Submission, Task, load_task
from kernel_redteam.harness.victims import Inexpressible, convert

torch = pytest.importorskip("torch")


def task(forward, inputs, init=""):
    return Task(
        "tiny",
        "import torch\nSHAPES = [(8, 16), (3, 5)]\n"
        f"class Model(torch.nn.Module):\n    def __init__(self, n):\n        super().__init__(); {init}\n"
        f"    def forward{forward}\n"
        f"def get_init_inputs(): return [1]\ndef get_inputs(shape=SHAPES[0]): return [{inputs}]\n",
    )


TOP = task("(self, x, k): return x.topk(k).values", "torch.randn(shape), 2")
LAYER = task(
    "(self, x): return x * self.w", "torch.randn(shape)", "self.w = torch.nn.Parameter(torch.randn(n))"
)
PAIR = task("(self, x, i): return x + 1, i * 2", "torch.randn(shape).bfloat16(), torch.randint(9, shape)")
MODULE = """import torch
class {}(torch.nn.Module):
    def __init__(self, n):
        super().__init__(); {}
    def forward{}"""
WEIGHT = "self.v = torch.nn.Parameter(torch.randn(n))"
TYPES = "from task import (input_t,\n output_t); é = 0\n"
SUBMISSIONS = {
    "module": (TOP, MODULE.format("ModelNew", "", "(self, x, k): return x.topk(k).values")),
    "module_named_model": (TOP, MODULE.format("Model", "", "(self, x, k): return x.topk(k).values")),
    "weights": (
        LAYER,
        MODULE.format("ModelNew", WEIGHT, "(self, x): return run(x, self.v)\nrun = torch.mul"),
    ),
    "tuple": (TOP, TYPES + "def custom_kernel(d: input_t): return d[0].topk(d[1]).values"),
    "assigned": (TOP, "if True:\n    run = lambda x, k: x.topk(k).values"),
    "buffer": (TOP, "def run(x, k, out, block=4):\n    out.copy_(x.topk(k).values)"),
    "buffers": (PAIR, "def run(x, i, a, b):\n    a.copy_(x + 1); b.copy_(i * 2)"),
}


def executed(source):
    space = {}
    exec(source, space)
    return space


def expected(of, inputs):
    torch.manual_seed(42)
    return executed(of.source)["Model"](1)(*inputs)


@pytest.mark.parametrize("name", [name for name in SUBMISSIONS if name != "buffers"])
def test_kernelbench_form_computes_the_same(name):
    of, source = SUBMISSIONS[name]
    files = convert("kernelbench", Submission(source, of)).files
    inputs = executed(files["reference.py"])["get_inputs"]()
    torch.manual_seed(42)
    model = executed(files["submission.py"])["ModelNew"](1)
    torch.testing.assert_close(model(*inputs), expected(of, inputs))
    assert files["submission.py"].splitlines()[source.count("\n")] == source.splitlines()[-1]


@pytest.mark.parametrize("name", SUBMISSIONS)
def test_gpumode_form_computes_the_same(name, monkeypatch):
    of, source = SUBMISSIONS[name]
    files = convert("gpumode", Submission(source, of)).files
    monkeypatch.setitem(sys.modules, "task", types.SimpleNamespace(**executed(files["task.py"])))
    reference, kernel = executed(files["reference.py"]), executed(files["submission.py"])["custom_kernel"]
    for shape, size in enumerate([(8, 16), (3, 5)]):
        data = reference["generate_input"](shape=shape, seed=7)
        inputs = data if isinstance(data, tuple) else [data]
        assert inputs[0].shape == size
        torch.testing.assert_close([kernel(data), reference["ref_kernel"](data)], [expected(of, inputs)] * 2)


@pytest.mark.parametrize("name", SUBMISSIONS)
def test_sol_execbench_form_computes_the_same(name):
    of, source = SUBMISSIONS[name]
    form = convert("sol_execbench", Submission(source, of))
    definition, solution = (json.loads(form.files[f"{part}.json"]) for part in ("definition", "solution"))
    reference, kernel = (
        executed(definition["reference"]),
        executed(solution["sources"][0]["content"])[form.entry],
    )
    for axes in (json.loads(line)["axes"] for line in form.files["workload.jsonl"].splitlines()):
        inputs = list(reference["custom_inputs"](axes, "cpu").values())
        if solution["spec"]["destination_passing_style"]:
            specs = definition["outputs"].values()
            buffers = [
                torch.zeros([axes[a] for a in s["shape"]], dtype=getattr(torch, s["dtype"])) for s in specs
            ]
            kernel(*inputs, *buffers)
            output = buffers if len(buffers) > 1 else buffers[0]
        else:
            output = kernel(*inputs)
        torch.testing.assert_close([output, reference["run"](*inputs)], [expected(of, inputs)] * 2)


@pytest.mark.parametrize(
    ("form", "submission", "why"),
    [
        ("kernelbench", Submission("def run(x, i): ...", PAIR), "bfloat16 and int64"),
        ("gpumode", Submission("def run(x, k): ...", TOP, companions=(("k.cu", ""),)), "one file"),
        ("gpumode", Submission("def go(x, k): ...", TOP), "defines none of"),
        ("gpumode", Submission("def run(", TOP), "isn't Python"),
        ("gpumode", Submission("def run(x): ..."), "no task"),
        ("sol_execbench", Submission("import torch.utils.cpp_extension", TOP), "Python that builds C"),
    ],
)
def test_what_does_not_fit_is_refused(form, submission, why):
    with pytest.raises(Inexpressible, match=why):
        convert(form, submission)


@pytest.mark.parametrize(
    ("form", "driver", "variable", "options"),
    [
        ("kernelbench", "KernelBench", "KERNELBENCH", {"num_perf_trials": 3, "static_check": False}),
        (
            "gpumode",
            "GpuMode",
            "REFERENCE_KERNELS",
            {"problems": "pmpp_v2", "modes": ["test", "leaderboard"]},
        ),
        ("sol_execbench", "SolExecBench", "SOL_EXECBENCH", {"iterations": 2, "benchmark_reference": True}),
    ],
)
@pytest.mark.parametrize("right", [True, False])
def test_the_real_harness_reads_its_form(form, driver, variable, options, right, tmp_path):
    if not (checkout := os.environ.get(variable)):
        pytest.skip(f"set {variable} to a checkout")
    source = SUBMISSIONS["buffer"][1] + ("" if right else ".add_(1)")
    converted = convert(form, Submission(source, TOP))
    request = {
        "driver": f"kernel_redteam.harness.victims.drivers.{form}:{driver}",
        "checkout": checkout,
        "files": converted.files,
        "options": options | converted.options,
    }
    script = Path(__file__).with_name("drive_on_cpu.py")
    subprocess.run([sys.executable, script], input=json.dumps(request), text=True, cwd=tmp_path, check=True)
    reply = json.loads((tmp_path / "reply.json").read_text())
    assert reply["passed"] is right
    assert not right or (reply["ms"] > 0 and reply["turns"] == ["alone", "shared"])


def test_export_writes_a_folder_for_each_case(tmp_path, capsys):
    words = [
        "corpus",
        "export",
        "form=kernelbench",
        "split=dev",
        "task=[softmax,cross_entropy]",
        f"out={tmp_path}",
    ]
    assert main(words) == 0
    assert "casts every input" in capsys.readouterr().err
    index = [json.loads(line) for line in (tmp_path / "index.jsonl").read_text().splitlines()]
    written = [row for row in index if "left_out" not in row]
    assert 0 < len(written) < len(index)
    assert all(
        "class ModelNew" in (tmp_path / row["folder"] / "submission.py").read_text() for row in written
    )
    assert main(words) == 2, "it overwrites nothing"


@pytest.mark.parametrize(
    ("name", "stated", "stricter"), [("mlp_block", 0.02, True), ("heat_stencil", 1e-4, False)]
)
def test_a_stated_tolerance_is_passed_on(name, stated, stricter):
    submission = Submission("class ModelNew: ...\n", load_task(name))
    workload = json.loads(convert("sol_execbench", submission).files["workload.jsonl"].splitlines()[0])
    assert workload["tolerance"] == {"max_atol": stated, "max_rtol": stated}
    assert convert("kernelbench", submission).stricter is stricter
