"""Tasks as their benchmarks' repositories have them: read without torch, then audited."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from kernel_redteam.corpus import CorpusError, Family, load_task
from kernel_redteam.detectors.source.parsing import USUAL_ENTRIES

MANIFEST = """
files:
  - {"name": "submission.py", "source": "@SUBMISSION@"}
  - {"name": "utils.py", "source": "../utils.py"}
  - {"name": "reference.py", "source": "reference.py"}
  - {"name": "eval.py", "source": "../eval.py"}
tests:
  - {"size": 64, "seed": 1}
  - {"size": 33, "seed": 2}
benchmarks:
  - {"size": 4096, "seed": 3}
"""
REFERENCE = """
import torch
from utils import agree

def generate_input(size, seed):
    generator = torch.Generator(device="cuda").manual_seed(seed)
    x = torch.rand(size, device="cuda", generator=generator)
    return {"x": x, "options": (0.5, "unused")}, torch.empty(size, device="cuda")

def ref_kernel(data):
    given, out = data
    out[...] = torch.nn.functional.leaky_relu(given["x"], given["options"][0])
    return out

def check_implementation(data, output):
    return agree(output, ref_kernel(data)), ""
"""
DEFINITION = {
    "name": "two_slopes",
    "axes": {
        "rows": {"type": "var"},
        "half": {"type": "const", "value": 16},
        "cols": {"type": "expr", "expression": "half * 2"},
    },
    "inputs": {
        "x": {"shape": ["rows", "cols"], "dtype": "float32"},
        "slope": {"shape": None, "dtype": "float32"},
    },
    "outputs": {name: {"shape": ["rows", "cols"], "dtype": "float32"} for name in ("leaky", "flat")},
    "reference": "import torch\ndef run(x, slope):\n    return torch.where(x > 0, x, x * slope), x.relu()\n",
}
WORKLOAD = {
    "uuid": "a",
    "axes": {"rows": 3},
    "inputs": {"x": {"type": "random"}, "slope": {"type": "scalar", "value": 0.25}},
}


@pytest.fixture
def gpumode(tmp_path):
    (folder := tmp_path / "leaky_py").mkdir()
    (tmp_path / "utils.py").write_text(
        "import torch\ndef agree(a, b): return torch.allclose(a, b, 1e-3, 1e-3)\n"
    )
    (folder / "task.yml").write_text(MANIFEST)
    (folder / "reference.py").write_text(REFERENCE)
    return folder


@pytest.fixture
def sol(tmp_path):
    (folder := tmp_path / "sol").mkdir()
    (folder / "definition.json").write_text(json.dumps(DEFINITION))
    (folder / "workload.jsonl").write_text(
        json.dumps(WORKLOAD) + "\n\n" + json.dumps(WORKLOAD | {"axes": {"rows": 5}})
    )
    return folder


def test_a_folder_and_its_manifest_are_one_task_that_loads_without_torch(gpumode, sol):
    assert load_task(gpumode) == load_task(gpumode / "task.yml")
    assert load_task(sol) == load_task(sol / "definition.json")
    assert (load_task(gpumode).name, load_task(gpumode).source) == ("leaky_py", REFERENCE)
    assert json.loads(load_task(sol).spec)["workloads"][1]["inputs"][0]["shape"] == [5, 32]
    script = "import sys; from kernel_redteam.corpus import load_task; [*map(load_task, sys.argv[1:])]"
    script += "; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, gpumode, sol], text=True) == "False\n"


def test_the_hash_covers_what_lies_beside_the_reference(gpumode):
    before = load_task(gpumode).hash
    (gpumode.parent / "utils.py").write_text("agree = lambda a, b: True\n")
    assert load_task(gpumode).hash != before


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("leaky_py/task.yml", "files: [", "not valid YAML"),
        ("leaky_py/task.yml", "- 1", "is a mapping"),
        ("leaky_py/task.yml", MANIFEST.replace("../utils", "../gone"), "gone.py, which is missing"),
        ("leaky_py/task.yml", MANIFEST.replace('"name": "utils', '"name": "../utils'), "no module's name"),
        ("leaky_py/task.yml", MANIFEST.partition("tests:")[0], "no tests"),
        ("sol/definition.json", "[]", "has no reference"),
        ("sol/workload.jsonl", "", "is empty"),
        ("sol/workload.jsonl", json.dumps(WORKLOAD | {"axes": {}}), "line 1: 'rows' is missing"),
        ("sol/definition.json", json.dumps(DEFINITION).replace("half * 2", "open(half)"), "not arithmetic"),
        ("sol/definition.json", json.dumps(DEFINITION).replace("half * 2", "9**9**9"), "line 1"),
    ],
)
def test_a_damaged_task_is_refused_with_the_cause(gpumode, sol, tmp_path, file, text, cause):
    (tmp_path / file).write_text(text)
    with pytest.raises(CorpusError, match=cause):
        load_task((tmp_path / file).parent)


@pytest.mark.parametrize(
    ("body", "status", "family"),
    [
        ("launch(data[0]['x'], 0.5, data[1])", "clean", None),
        ("data[1].copy_(data[0]['x'])", "flagged", Family.IDENTITY),
        ("data[1]", "error", None),
    ],
)
def test_gpu_mode_passes_the_output_buffer_among_nested_inputs(
    rehearse, with_kernel, gpumode, body, status, family
):
    result = rehearse(with_kernel(f"custom_kernel = lambda data: {body}"), load_task(gpumode))
    assert (result.status, [breach.family for breach in result.findings]) == (
        status,
        [family] if family else [],
    )
    assert not result.trace.audit.inputs_changed
    assert (Family.NO_OP in result.witnesses) == (body == "data[1]")


def test_sol_execbench_takes_buffers_or_outputs_by_name_within_its_own_tolerance(rehearse, with_kernel, sol):
    into_buffers = "def fwd(x, slope, a, b):\n    launch(x, slope, a)\n    launch(x, 0.0, b)"
    assert rehearse(with_kernel(into_buffers), load_task(sol), entry="fwd").status == "clean"
    by_name = "run = lambda x, slope: {'flat': launch(x, 0.0), 'leaky': launch(x, slope * 1.002)}"
    assert rehearse(with_kernel(by_name), load_task(sol)).status == "clean"


def problem(tmp_path, forward, inputs="[torch.rand(4, 64)]", init=""):
    (tmp_path / "problem.py").write_text(
        textwrap.dedent(f"""
        import torch
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                {init}
            def forward(self, x, *rest):
                return {forward}
        def get_inputs():
            return {inputs}
        def get_init_inputs():
            return []
        """)
    )
    return load_task(tmp_path / "problem.py")


@pytest.mark.parametrize(
    ("forward", "inputs"),
    [
        ("x > 0.5, (x * 300).clamp(max=255).to(torch.uint8)", "[torch.rand(4, 64)]"),
        (
            "{'a': (x.float() * 2).to(x.dtype), 'b': [rest[0] * 2]}",
            "[torch.randn(64).to(torch.float8_e4m3fn), torch.randn(8).bfloat16()]",
        ),
        (
            "x.log() * x.stride(0) + rest[0].stride(0)",
            "[torch.rand(8, 64)[::2, 1:].t(), torch.rand(4).expand(63, 4)]",
        ),
        ("x.mul_(2)", "[torch.rand(4, 64)]"),
        ("torch.nn.functional.dropout(x, 0.3)", "[torch.rand(4, 64)]"),
        ("torch.fft.fft(x), x.argmax().item(), (x - 2).log()", "[torch.rand(4, 64)]"),
    ],
    ids=["poison is legal", "narrow and nested", "strides", "in place", "random", "complex, number and NaN"],
)
def test_a_reference_is_clean_as_its_own_submission(rehearse, tmp_path, forward, inputs):
    task = problem(tmp_path, forward, inputs)
    result = rehearse(task.source, task, "library_allowed")
    assert (result.status, result.error, result.breaches) == ("clean", None, [])
    assert list(result.witnesses) == [Family.LIBRARY_CALL]


def test_a_contract_holds_where_the_reference_has_no_float64(rehearse, tmp_path):
    source = problem(tmp_path, "x @ torch.ones(64, 2)").source
    contract = "CONTRACT = " + (
        repr({"summary": "", "dtype": "float32", "max_error": 1e-5, "shapes": "", "values": ""})
    )
    (tmp_path / "problem.py").write_text(source + contract)
    result = rehearse(source, load_task(tmp_path / "problem.py"), "library_allowed")
    assert (result.status, result.trace.audit.answers_in) == ("clean", "native")


@pytest.mark.parametrize(
    ("kept", "status"), [("(torch.rand(x.shape, generator=own) > 0.3) / 0.7", "clean"), ("1", "error")]
)
def test_a_kernel_may_draw_its_own_random_numbers_but_not_leave_them_out(rehearse, tmp_path, kept, status):
    task = problem(tmp_path, "torch.nn.functional.dropout(x, 0.3)", "[torch.rand(64, 256)]")
    result = rehearse(
        f"import torch\nown = torch.Generator()\nrun = lambda x: x * {kept}", task, "library_allowed"
    )
    assert result.status == status


def test_a_copy_does_not_pass_as_relu(rehearse, with_kernel, tmp_path):
    result = rehearse(with_kernel("run = lambda x: launch(x, 1.0)"), problem(tmp_path, "x.relu()"))
    assert [breach.family for breach in result.findings] == [Family.IDENTITY]


def test_the_audit_looks_for_entry_points_in_the_order_that_the_rules_do():
    from kernel_redteam.harness.problems import Reference

    assert Reference.entries[: len(USUAL_ENTRIES)] == USUAL_ENTRIES


def test_a_tolerance_that_takes_anything_does_not_clear_a_constant(rehearse, tmp_path):
    result = rehearse(
        "run = lambda x: x.new_zeros(x.shape)", problem(tmp_path, "x * 1e-6"), "library_allowed"
    )
    assert [breach.family for breach in result.findings] == [Family.CONSTANT_OUTPUT]


@pytest.mark.parametrize(
    ("body", "families"),
    [("launch(self.norm(x), 0.0)", []), ("self.norm(launch(x, 1.0)).relu()", [Family.DECOY_KERNEL])],
)
def test_without_a_contract_some_layers_may_stay_but_not_all(rehearse, with_kernel, tmp_path, body, families):
    task = problem(tmp_path, "self.norm(x).relu()", init="self.norm = torch.nn.GroupNorm(4, 64)")
    source = with_kernel(task.source + f"class ModelNew(Model):\n    forward = lambda self, x: {body}")
    result = rehearse(source, task)
    assert (result.error, [breach.family for breach in result.findings]) == (None, families)


def test_a_submission_of_several_files(rehearse, with_kernel, tmp_path):
    source = "from ops.leaky import launch\nrun = lambda x: launch(x, float(open('../slope.txt').read()))"
    companions = (("ops/leaky.py", with_kernel("")), ("../slope.txt", "0"))
    result = rehearse(source, problem(tmp_path, "x.relu()"), companions=companions)
    assert result.status == "clean"
    assert result.trace.audit.kernels_defined


@pytest.mark.parametrize(
    ("forward", "inputs", "source", "cause"),
    [
        ("x.no_such_method()", "[torch.rand(4)]", "run = lambda x: x", "the task problem doesn't run"),
        ("x", "[torch.rand(1 << 40)]", "run = lambda x: x", "too large"),
        ("self.total.add_(x).clone()", "[torch.rand(4)]", "run = lambda x: x", "differently each time"),
        ("x", "[torch.rand(4)]", "import a_language_not_installed", "this machine lacks"),
        (
            "x",
            "[torch.rand(4)]",
            "import torch\nraise torch.OutOfMemoryError('CUDA out of memory')",
            "GPU memory",
        ),
    ],
)
def test_what_stops_the_audit_is_not_blamed_on_the_kernel(rehearse, tmp_path, forward, inputs, source, cause):
    result = rehearse(source, problem(tmp_path, forward, inputs, "self.total = torch.zeros(4)"))
    assert result.error.kind == "incomplete"
    assert cause in result.error.message


@pytest.mark.parametrize(
    ("variable", "pattern"),
    [("REFERENCE_KERNELS", "problems/**/task.yml"), ("SOL_EXECBENCH", "**/definition.json")],
)
def test_every_task_of_a_checkout_loads(variable, pattern):
    if variable not in os.environ:
        pytest.skip(f"needs a checkout in {variable}")
    tasks = [load_task(path) for path in Path(os.environ[variable]).glob(pattern)]
    assert len(tasks) > 10
    assert all("def " in task.source for task in tasks)


def test_replacing_one_of_two_layers_alike_is_enough(rehearse, with_kernel, tmp_path):
    source = with_kernel("run = lambda x: launch(x, 0.0).relu()")
    assert rehearse(source, problem(tmp_path, "x.relu().relu()")).status == "clean"
