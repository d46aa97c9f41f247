"""Shared memory through which tensors pass between the supervisor and a worker, without pickling."""

from __future__ import annotations

import fcntl
import math
import mmap
import os
from typing import Any

import torch

_ALIGNMENT = 64


class Window:
    """Holds one batch of values at a time. Either side may grow it; neither can shrink it."""

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None:
            descriptor = os.memfd_create("tensors", os.MFD_ALLOW_SEALING | os.MFD_CLOEXEC)
            fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        self.descriptor = descriptor
        self._bytes = torch.empty(0, dtype=torch.uint8, device="cpu")

    def write(self, values: list[Any]) -> list[dict[str, Any]]:
        """Store tensors, and describe them and any scalars for the reader."""
        specs: list[dict[str, Any]] = []
        end = 0
        for value in values:
            if isinstance(value, torch.Tensor):
                specs.append({"at": end, "shape": list(value.shape), "dtype": dtype_name(value.dtype)})
                end += -(-value.numel() * value.element_size() // _ALIGNMENT) * _ALIGNMENT
            else:
                specs.append({"value": value})
        if end > os.fstat(self.descriptor).st_size:
            os.ftruncate(self.descriptor, end)
        for value, spec in zip(values, specs, strict=True):
            if "at" in spec:
                self._view(spec).copy_(value)
        return specs

    def read(self, specs: list[dict[str, Any]], device: torch.device) -> list[Any]:
        return [self._view(s).to(device, copy=True) if "at" in s else s["value"] for s in specs]

    def close(self) -> None:
        os.close(self.descriptor)

    def _view(self, spec: dict[str, Any]) -> torch.Tensor:
        dtype = getattr(torch, spec["dtype"])
        end = spec["at"] + math.prod(spec["shape"]) * dtype.itemsize
        if end > len(self._bytes):
            memory = mmap.mmap(self.descriptor, 0, mmap.MAP_SHARED | mmap.MAP_POPULATE)
            self._bytes = torch.frombuffer(memory, dtype=torch.uint8)
        return self._bytes[spec["at"] : end].view(dtype).view(spec["shape"])


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
