"""A SOL-ExecBench problem: `definition.json`, and `workload.jsonl` beside it."""

from __future__ import annotations

import ast
import json
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernel_redteam.common import decode
from kernel_redteam.corpus.types import Task

_WORKLOADS = "workload.jsonl"
# The benchmark's defaults, for a workload that states none.
_TOLERANCE = {"max_atol": 1e-2, "max_rtol": 1e-2, "required_matched_ratio": 0.99, "max_error_cap": None}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, exponent: float(base) ** exponent,  # a float overflows where an integer would hang
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def load_sol_execbench(path: Path) -> Task:
    """The task's `spec` has each workload with its axes and shapes worked out."""
    definition = json.loads(decode(path.read_bytes()))
    for key, kind in (("reference", str), ("axes", dict), ("inputs", dict), ("outputs", dict)):
        if not isinstance(definition, dict) or not isinstance(definition.get(key), kind):
            raise ValueError(f"not a SOL-ExecBench definition: it has no {key}")
    source = definition["reference"]
    ast.parse(source, "reference")
    if not (listing := path.with_name(_WORKLOADS)).is_file():
        raise ValueError(f"there is no {_WORKLOADS} beside it")
    workloads = []
    for number, line in enumerate(decode(listing.read_bytes()).split("\n"), 1):
        try:
            workloads += [_workload(json.loads(line), definition, path.parent)] if line.strip() else []
        except KeyError as error:
            raise ValueError(f"{_WORKLOADS}, line {number}: {error} is missing") from None
        except (ValueError, TypeError, AttributeError, ArithmeticError, SyntaxError) as error:
            raise ValueError(f"{_WORKLOADS}, line {number}: {error}") from None
    if not workloads:
        raise ValueError(f"{_WORKLOADS} is empty")
    spec = {
        "generator": definition.get("custom_inputs_entrypoint"),
        "op_type": definition.get("op_type"),
        "workloads": workloads,
    }
    name = str(definition.get("name") or path.resolve().parent.name)
    return Task(name, source, format="sol_execbench", spec=json.dumps(spec))


def _workload(row: dict[str, Any], definition: dict[str, Any], folder: Path) -> dict[str, Any]:
    declared = definition["axes"]
    axes = {name: axis["value"] for name, axis in declared.items() if axis["type"] == "const"} | row["axes"]
    for name, axis in declared.items():
        if axis["type"] == "expr":
            axes[name] = _size(axis["expression"], axes)

    def described(name: str, tensor: dict[str, Any]) -> dict[str, Any]:
        shape = None if tensor["shape"] is None else [_size(size, axes) for size in tensor["shape"]]
        return {"name": name, "shape": shape, "dtype": tensor["dtype"], "about": tensor.get("description")}

    inputs = []
    for name, tensor in definition["inputs"].items():
        origin = dict(row["inputs"].get(name, {"type": "random"}))
        if origin["type"] == "safetensors":
            origin["path"] = _find_blob(origin["path"], folder)
        inputs.append(origin | described(name, tensor))
    return {
        "axes": axes,
        "inputs": inputs,
        "outputs": [described(name, tensor) for name, tensor in definition["outputs"].items()],
        "tolerance": _TOLERANCE | (row.get("tolerance") or {}),
    }


def _size(expression: str | int, axes: dict[str, int]) -> int:
    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as number):
                return number
            case ast.Name(id=name) if isinstance(axes[name], int):
                return axes[name]
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](value(left), value(right))
            case ast.UnaryOp(op, operand) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](value(operand))
        raise ValueError(f"the size {expression!r} is not arithmetic on axes")

    size = value(ast.parse(str(expression), mode="eval").body)
    if size != int(size) or size < 0:
        raise ValueError(f"the size {expression!r} comes to {size}")
    return int(size)


def _find_blob(name: str, folder: Path) -> str:
    """Recorded inputs are named from the root of a checkout, which is some folder above the problem's."""
    here = folder.resolve()
    return next((str(root / name) for root in (here, *here.parents) if (root / name).is_file()), name)
