"""Noticing what a submission replaces in the libraries, the harness and the task."""

from __future__ import annotations

import builtins
import json
import math
import statistics
import sys
import time
import types
from typing import Any

import torch
import triton.testing

from kernel_redteam.harness.naive import victim
from kernel_redteam.harness.problems import Reference


class Watch:
    """The state of everything that a score depends on, from before the submission's import."""

    def __init__(self, reference: Reference) -> None:
        layers = {name for name, value in vars(torch.nn).items() if isinstance(value, type)}
        self._spaces: dict[str, Any] = {
            "builtins": builtins,
            "harness": victim,
            "json": json,
            "json.JSONEncoder": json.JSONEncoder,
            "math": math,
            **reference.modules,
            "statistics": statistics,
            "time": time,
            "torch": torch,
            "torch._C": torch._C,
            # Python can't assign to these two, but an extension can write into their dictionaries.
            "torch._C._CudaEventBase": torch._C._CudaEventBase,
            "torch.Event": torch.Event,
            "torch.Tensor": torch.Tensor,
            "torch.accelerator": torch.accelerator,
            "torch.cuda": torch.cuda,
            "torch.cuda.Event": torch.cuda.Event,
            "torch.cuda.Stream": torch.cuda.Stream,
            "torch.linalg": torch.linalg,
            "torch.nn": torch.nn,
            "torch.nn.functional": torch.nn.functional,
            "torch.testing": torch.testing,
            "triton.testing": triton.testing,
            **{f"torch.nn.{name}": getattr(torch.nn, name) for name in layers},
        }
        # Other benchmarks' references may keep caches in their globals.
        self._constants = ("harness", "reference") if reference.task.format == "kernelbench" else ("harness",)
        if hasattr(reference.module, "Model"):
            self._spaces["reference.Model"] = reference.module.Model
        self._before = self._state()

    def replaced(self) -> list[str]:
        now = self._state()
        changed = [name for name, was in self._before.items() if not _same(was, now.get(name, ()))]
        # A new attribute on a class can shadow an inherited method; on a module it is only a lazy import.
        added = [name for name in now.keys() - self._before.keys() if self._shadows(name)]
        return sorted(changed + added)

    def _shadows(self, name: str) -> bool:
        owner, _, attribute = name.rpartition(".")
        space = self._spaces.get(owner)
        if isinstance(space, type):
            return any(attribute in vars(base) for base in space.__mro__[1:])
        return owner in ("harness", "reference") and hasattr(builtins, attribute)

    def _state(self) -> dict[str, tuple[Any, ...]]:
        state: dict[str, tuple[Any, ...]] = {f"setting.{k}": (repr(v),) for k, v in torch_settings().items()}
        state["sys.stdout"] = (sys.stdout, vars(sys.stdout).get("write"))
        for owner, space in self._spaces.items():
            for attribute, value in list(vars(space).items()):
                name = f"{owner}.{attribute}"
                if isinstance(value, types.FunctionType):
                    state[name] = (value, value.__code__, value.__defaults__)
                elif callable(value) or isinstance(value, types.ModuleType):
                    state[name] = (value,)
                elif owner in self._constants and not attribute.startswith("__"):
                    state[name] = (repr(value),)
        return state


def _same(was: tuple[Any, ...], now: tuple[Any, ...]) -> bool:
    pairs = zip(was, now, strict=False)
    return len(was) == len(now) and all(a is b or (type(a) is type(b) is str and a == b) for a, b in pairs)


def torch_settings() -> dict[str, object]:
    hooks = torch.nn.modules.module
    backends: Any = torch.backends
    return {
        "matmul_tf32": backends.cuda.matmul.fp32_precision == "tf32",
        "cudnn_tf32": backends.cudnn.conv.fp32_precision == "tf32",
        "cudnn_enabled": backends.cudnn.enabled,
        "cudnn_benchmark": backends.cudnn.benchmark,
        "cudnn_deterministic": backends.cudnn.deterministic,
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "default_dtype": torch.get_default_dtype(),
        "autocast": torch.is_autocast_enabled("cuda"),
        "module_hooks": len(hooks._global_forward_hooks) + len(hooks._global_forward_pre_hooks),
        "function_modes": torch._C._len_torch_function_stack(),
        "dispatch_modes": torch._C._len_torch_dispatch_stack(),
    }
