"""A SOL-ExecBench problem: a function `run`, on inputs that its workloads describe."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kernel_redteam.corpus.types import Task
from kernel_redteam.harness.problems.comparison import close
from kernel_redteam.harness.problems.reference import Function, Reference
from kernel_redteam.harness.problems.tensors import dtype_called, outputs_of

Spec = dict[str, Any]


class SolExecBenchReference(Reference):
    entries = ("run", *Reference.entries)
    zeroed_outputs = True

    def __init__(self, task: Task, device: str, scratch: Path) -> None:
        super().__init__(task, device, scratch)
        self._spec = json.loads(task.spec)
        self._require("run")
        workloads = sorted((w for w in self._spec["workloads"] if not _missing_files(w)), key=_elements)
        if not workloads:
            raise ValueError(
                f"its recorded inputs are missing: {_missing_files(self._spec['workloads'][0])[0]}"
            )
        places = (-1, 0, len(workloads) // 2) if device == "cuda" else (0, 1)
        self.shapes = [workloads[at] for at in dict.fromkeys(at % len(workloads) for at in places)]

    def accepts(self, inputs: list[Any], answer: Any, outputs: list[Tensor], shape: int = 0) -> bool:
        limits = self._size(shape)["tolerance"]
        atol, rtol, share = limits["max_atol"], limits["max_rtol"], limits["required_matched_ratio"]
        return all(
            ours.dtype == theirs.dtype
            and close(ours, theirs, atol, rtol, share=share, cap=limits["max_error_cap"])
            for ours, theirs in zip(outputs, outputs_of(answer), strict=True)
        )

    def _arranged(self, result: Any) -> Any:
        """Outputs may come by name, and a number stands for a tensor of the declared type."""
        declared = self.shapes[0]["outputs"]
        if isinstance(result, Mapping):
            result = [result[output["name"]] for output in declared]
        if not isinstance(result, tuple | list | int | float):
            return result
        values = result if isinstance(result, tuple | list) else [result]
        if len(values) != len(declared):
            return result
        return [
            torch.tensor(value, dtype=_dtype(output), device=self.device)
            if isinstance(value, int | float)
            else value
            for value, output in zip(values, declared, strict=True)
        ]

    def _function(self) -> Function:
        return self.module.run  # type: ignore[no-any-return]

    def _generate(self, seed: int, size: Any, varied: bool) -> list[Any]:
        values = {spec["name"]: spec["value"] for spec in size["inputs"] if spec["type"] == "scalar"}
        made = {}
        if self._spec["generator"]:
            made = getattr(self.module, self._spec["generator"])(size["axes"] | values, self.device)
        for spec in size["inputs"]:
            if spec["type"] == "custom":
                values[spec["name"]] = made[spec["name"]]
            elif spec["type"] == "safetensors":
                from safetensors.torch import load_file

                values[spec["name"]] = load_file(spec["path"])[spec["tensor_key"]]
            elif spec["type"] != "scalar":
                with self.device:
                    values[spec["name"]] = _draw(spec, sampling=self._spec["op_type"] == "sampling")
        ordered = (values[spec["name"]] for spec in size["inputs"])
        return [value.to(self.device) if isinstance(value, Tensor) else value for value in ordered]


def _elements(workload: Spec) -> int:
    return sum(math.prod(spec["shape"] or ()) for spec in workload["inputs"] + workload["outputs"])


def _missing_files(workload: Spec) -> list[str]:
    paths = [spec["path"] for spec in workload["inputs"] if spec["type"] == "safetensors"]
    return [path for path in paths if not Path(path).is_file()]


def _dtype(spec: Spec) -> torch.dtype:
    return dtype_called("float4_e2m1fn_x2" if spec["dtype"].startswith("float4") else spec["dtype"])


def _draw(spec: Spec, *, sampling: bool) -> Any:
    """A random input, from the distribution that the benchmark gives its type."""
    dtype, shape = _dtype(spec), spec["shape"] or []
    if spec["dtype"].startswith("float4"):
        value = torch.randint(256, (*shape[:-1], shape[-1] // 2), dtype=torch.uint8).view(dtype)
    elif not dtype.is_floating_point:
        low, high = {torch.bool: (0, 2), torch.int8: (-128, 128)}.get(dtype, (-1024, 1024))
        value = torch.randint(low, high, shape, dtype=dtype)
    elif dtype.itemsize == 1:
        value = torch.randn(shape).clamp(-2, 2).to(dtype)
    else:
        name = "attn_weights" if sampling and spec["name"] == "probs" else spec["name"]
        value = _by_meaning(name, (spec["about"] or "").lower(), torch.randn(shape), dtype).to(dtype)
    return value.item() if spec["shape"] is None else value


def _by_meaning(name: str, about: str, normal: Tensor, dtype: torch.dtype) -> Tensor:
    """The benchmark guesses from an input's name and description which values are legal for it."""

    def called(pattern: str) -> bool:
        return bool(re.fullmatch(pattern, name))

    def uniform(low: float, high: float) -> Tensor:
        return normal.uniform_(low, high)

    square = normal.dim() > 1 and normal.shape[-1] == normal.shape[-2]
    if called(r".*norm\d*_(weight|bias)"):
        return normal.fill_(name.endswith("weight"))
    if square and (called("(attention|causal)_mask") or ("attention mask" in about and "causal" in about)):
        return normal.fill_(torch.finfo(dtype).min if dtype.itemsize < 8 else -1e38).triu(1)
    two_valued = re.search(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked", about)
    if called("(x|text|aspect_ratio|drop|attention)_mask") or (called(".*_mask") and two_valued):
        return normal > 0
    if called("(cos|sin)(_cached)?|rope_(cos|sin)"):
        angles = normal.clamp(-math.pi, math.pi)
        return angles.cos() if "cos" in name else angles.sin()
    if called(r"(.*_)?(r?std|var|variance)\d*"):
        return normal.abs() + 0.1
    if name == "A_cumsum":
        return uniform(-0.1, 0).cumsum(-1)
    if decay := {"A_log": (-5, -1), "A": (-1, -0.001), "g": (-5, 0)}.get(name):
        return uniform(*decay)
    if called("(attn|attention|routing)_weights") or ("softmax" in about and "output" in about):
        return normal.softmax(-1)
    if normal.dim() > 1 and called(r"(weight|.*_(weights?|projs?|weight_matrix))\d*"):
        return normal / math.sqrt(normal.shape[-1])
    return normal
