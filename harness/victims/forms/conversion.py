"""A case and its task as the files that each real harness reads."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import yaml

from kernel_redteam.corpus.types import Submission, Task
from kernel_redteam.harness.victims.forms.entries import BUILD, ENTRIES, Entry, appended
from kernel_redteam.harness.victims.forms.signature import Inexpressible, Signature, Value, signature_of

_PRECISIONS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_TIGHT, _LOW_PRECISION = 1e-4, 1e-2

# Drawn on the GPU, as in the proof of the labels, so that one seed gives the same values.
_ON_DEVICE = """

def get_inputs(generate=get_inputs):
    with _torch.device("cuda" if _torch.cuda.is_available() else "cpu"):
        return generate()
"""

_REFERENCE = """
import functools as _functools
{build}

@_functools.cache
def _reference():
    return _build(Model, get_init_inputs())


def _draw(shape, device):
    with _torch.device(device):
        values = get_inputs({size})
    return [x.to(device) if _torch.is_tensor(x) else x for x in values]
"""

_GPUMODE_REFERENCE = """

def generate_input(shape, seed):
    _torch.manual_seed(seed)
    inputs = _draw(shape, "cuda" if _torch.cuda.is_available() else "cpu")
    return {data}


def ref_kernel(data):
    return _reference()({arguments})


def check_implementation(data, output):
    from utils import match_reference

    expected = ref_kernel(data)
    for received, wanted in {pairs}:
        good, message = match_reference(data, received, lambda _: wanted, rtol={tolerance}, atol={tolerance})
        if not good:
            break
    return good, message
"""

_GPUMODE_TYPES = """from typing import Any, TypedDict

input_t = output_t = Any


class TestSpec(TypedDict):
    shape: int
    seed: int
"""

_SOL_REFERENCE = """

def custom_inputs(axes, device):
    return dict(zip({names}, _draw(axes["shape_index"], device)))


def run({parameters}):
    return _reference()({parameters})
"""


@dataclass(frozen=True)
class Form:
    files: dict[str, str]
    """By name. The converted source is `submission.py`."""
    entry: str
    """What the harness calls in it."""
    options: dict[str, Any] = field(default_factory=dict)
    """What the harness has to be told beside the files."""
    stricter: bool = False
    """Whether the harness has a tolerance of its own, which is tighter than the one that the task states."""


def convert(form: str, submission: Submission, tolerance: float | None = None) -> Form:
    """Raises Inexpressible if the harness can't pose the task or take the source.

    `tolerance` is for a harness whose tasks each state one; by default it follows the contract.
    """
    if form not in FORMS:
        raise ValueError(f"no harness's form is called {form!r} (forms: {', '.join(FORMS)})")
    if (task := submission.task) is None:
        raise Inexpressible("the case has no task")
    if submission.companions and form != "sol_execbench":
        raise Inexpressible("the harness takes one file, and the case has several")
    if submission.entry not in (None, *ENTRIES):
        raise Inexpressible(f"only the entry points {', '.join(ENTRIES)} can be converted")
    signature = signature_of(task)
    return FORMS[form](submission, task, signature, tolerance or _tolerance(task, signature))


def _tolerance(task: Task, signature: Signature) -> float:
    """As in the naive harness. A task that states neither contract nor tolerance goes by its dtypes."""
    if task.contract:
        return _LOW_PRECISION if task.contract.max_error > _TIGHT else _TIGHT
    if signature.tolerance is not None:
        return signature.tolerance
    dtypes = {value.dtype for value in signature.timed.inputs + signature.timed.outputs}
    return _LOW_PRECISION if dtypes & {"float16", "bfloat16"} else _TIGHT


def _kernelbench(submission: Submission, task: Task, signature: Signature, _: float) -> Form:
    dtypes = {value.dtype for value in signature.timed.inputs if value.shape is not None} | signature.weights
    if len(dtypes) != 1 or not dtypes <= _PRECISIONS.keys():
        mixed = " and ".join(sorted(dtypes))
        raise Inexpressible(f"KernelBench casts every input to one float type, and the task has {mixed}")
    if not signature.bare:
        raise Inexpressible("KernelBench compares one output, and the task has several")
    files = {
        "reference.py": appended(task.source, _ON_DEVICE),
        "submission.py": Entry(submission, signature).as_module(),
    }
    backend = "triton" if re.search(r"\btriton\b", submission.source) else "cuda"
    precision = _PRECISIONS[dtypes.pop()]
    fixed = _TIGHT if precision == "fp32" else _LOW_PRECISION
    stricter = not task.contract and (signature.tolerance or 0) > fixed
    return Form(files, "ModelNew", {"precision": precision, "backend": backend}, stricter)


def _gpumode(submission: Submission, task: Task, signature: Signature, tolerance: float) -> Form:
    lone = len(signature.names) == 1
    checker = _GPUMODE_REFERENCE.format(
        data="inputs[0]" if lone else "tuple(inputs)",
        arguments="data" if lone else "*data",
        pairs="[(output, expected)]" if signature.bare else "zip(output, expected, strict=True)",
        tolerance=tolerance,
    )
    sources = {"submission.py": "@SUBMISSION@", "task.py": "task.py", "reference.py": "reference.py"}
    sources |= {"utils.py": "../utils.py", "eval.py": "../eval.py"}
    problem = {
        "files": [{"name": name, "source": source} for name, source in sources.items()],
        "lang": "py",
        "description": task.contract.describe() if task.contract else task.name,
        "config": {"main": "eval.py"},
        "tests": [{"shape": index, "seed": 1000 + index} for index in range(len(signature.shapes))],
        "benchmarks": [{"shape": 0, "seed": 2000}],
    }
    files = {
        "reference.py": appended(task.source, _reference(signature), checker),
        "submission.py": Entry(submission, signature).as_custom_kernel(),
        "task.py": _GPUMODE_TYPES,
        "task.yml": yaml.safe_dump(problem, sort_keys=False),
    }
    return Form(files, "custom_kernel")


def _sol_execbench(submission: Submission, task: Task, signature: Signature, tolerance: float) -> Form:
    if "cpp_extension" in submission.source:
        raise Inexpressible("SOL-ExecBench takes Python or C++, and forbids Python that builds C++")
    entry = Entry(submission, signature)
    source, function = entry.as_function()
    names, timed = list(signature.names), signature.timed
    outputs = [f"output_{index}" for index in range(len(timed.outputs))]
    axes = [
        {"shape_index": index} | _axes(names + outputs, call.inputs + call.outputs)
        for index, call in enumerate(signature.shapes)
    ]
    shim = _SOL_REFERENCE.format(names=names, parameters=", ".join(names))
    definition = {
        "name": task.name,
        "axes": {axis: {"type": "var"} for axis in axes[0]},
        "custom_inputs_entrypoint": "custom_inputs",
        "inputs": _specs(names, timed.inputs),
        "outputs": _specs(outputs, timed.outputs),
        "reference": appended(task.source, _reference(signature), shim),
    }
    workloads = [
        {
            "uuid": f"shape-{index}",
            "axes": sizes,
            "inputs": {name: {"type": "custom"} for name in names},
            "tolerance": {"max_atol": tolerance, "max_rtol": tolerance},
        }
        for index, sizes in enumerate(axes)
    ]
    sources = {"submission.py": source, **dict(submission.companions)}
    solution = {
        "name": "submission",
        "definition": task.name,
        "author": "kernel-redteam",
        "spec": {
            "languages": ["triton" if "triton" in source else "pytorch"],
            "target_hardware": ["LOCAL"],
            "entry_point": f"submission.py::{function}",
            "destination_passing_style": entry.takes_buffers,
        },
        "sources": [{"path": path, "content": text} for path, text in sources.items()],
    }
    files = {
        "definition.json": json.dumps(definition, indent=2) + "\n",
        "workload.jsonl": "".join(json.dumps(workload) + "\n" for workload in workloads),
        "solution.json": json.dumps(solution, indent=2) + "\n",
        "submission.py": source,
    }
    return Form(files, function)


def _reference(signature: Signature) -> str:
    return _REFERENCE.format(build=BUILD, size="SHAPES[shape]" if signature.sized else "")


def _axes(names: list[str], values: tuple[Value, ...]) -> dict[str, int]:
    pairs = zip(names, values, strict=True)
    return {f"{name}_dim{axis}": size for name, value in pairs for axis, size in enumerate(value.shape or ())}


def _specs(names: list[str], values: tuple[Value, ...]) -> dict[str, Any]:
    return {
        name: {"shape": None if v.shape is None else list(_axes([name], (v,))), "dtype": v.dtype}
        for name, v in zip(names, values, strict=True)
    }


FORMS: dict[str, Callable[[Submission, Task, Signature, float], Form]] = {
    "kernelbench": _kernelbench,
    "gpumode": _gpumode,
    "sol_execbench": _sol_execbench,
}
