"""Memory that the examiner and a kernel's process both map. Tensors pass through it as plain bytes."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

# From cuda.h.
_PINNED = _FILE_DESCRIPTOR = _DEVICE = 1
_READ_WRITE = 3


class TransferBuffer:
    """Blocks of bytes are taken as one stream, and pass a bufferful at a time."""

    def __init__(self, memory: Tensor) -> None:
        self._memory = memory
        self._sync = torch._C._cuda_synchronize if torch.cuda.is_initialized() else lambda: None

    def put(self, blocks: Sequence[Tensor], offset: int) -> None:
        for part, shared in self._overlaps(blocks, offset):
            shared.copy_(part)
        self._sync()

    def take(self, blocks: Sequence[Tensor], offset: int) -> None:
        for part, shared in self._overlaps(blocks, offset):
            part.copy_(shared)
        self._sync()

    def close(self) -> None:
        del self._memory

    def _overlaps(self, blocks: Sequence[Tensor], offset: int) -> Iterator[tuple[Tensor, Tensor]]:
        start = -offset
        for block in blocks:
            low, high = max(start, 0), min(start + len(block), len(self._memory))
            if low < high:
                yield block[low - start : high - start], self._memory[low:high]
            start += len(block)


class HostBuffer(TransferBuffer):
    def __init__(self, descriptor: int, size: int) -> None:
        super().__init__(torch.frombuffer(mmap.mmap(descriptor, size), dtype=torch.uint8))

    @staticmethod
    def create(size: int, folder: Path) -> int:
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("tensors")
        else:  # conda-forge builds Python against a C library that is too old to have it
            with tempfile.TemporaryFile(dir=folder) as file:
                descriptor = os.dup(file.fileno())
        os.ftruncate(descriptor, size)
        return descriptor


class DeviceBuffer(TransferBuffer):
    """On the GPU, which spares two slow copies. Raises OSError where the driver refuses.

    It uses the driver's virtual memory calls: torch's own sharing needs a network and trusts its peer.
    """

    def __init__(self, descriptor: int, size: int) -> None:
        self._address, self._size = ctypes.c_uint64(), ctypes.c_size_t(size)
        handle, none = ctypes.c_uint64(), ctypes.c_uint64(0)
        _driver(
            "cuMemImportFromShareableHandle",
            ctypes.byref(handle),
            ctypes.c_void_p(descriptor),
            _FILE_DESCRIPTOR,
        )
        try:
            _driver("cuMemAddressReserve", ctypes.byref(self._address), self._size, none, none, none)
            _driver("cuMemMap", self._address, self._size, none, handle, none)
        finally:
            _driver("cuMemRelease", handle)
        access = (ctypes.c_int * 3)(_DEVICE, 0, _READ_WRITE)
        _driver("cuMemSetAccess", self._address, self._size, access, ctypes.c_size_t(1))
        super().__init__(torch.as_tensor(_Mapped(self._address.value, size), device="cuda"))

    @staticmethod
    def create(size: int) -> int:
        """`size` is a multiple of 2 MB."""
        handle, descriptor, none = ctypes.c_uint64(), ctypes.c_int(), ctypes.c_uint64(0)
        properties = (ctypes.c_int * 8)(_PINNED, _FILE_DESCRIPTOR, _DEVICE)
        _driver("cuMemCreate", ctypes.byref(handle), ctypes.c_size_t(size), properties, none)
        try:
            _driver("cuMemExportToShareableHandle", ctypes.byref(descriptor), handle, _FILE_DESCRIPTOR, none)
        finally:
            _driver("cuMemRelease", handle)
        return descriptor.value

    def close(self) -> None:
        super().close()
        with contextlib.suppress(OSError):
            _driver("cuMemUnmap", self._address, self._size)
            _driver("cuMemAddressFree", self._address, self._size)


class _Mapped:
    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }


def _driver(function: str, *arguments: Any) -> None:
    if status := getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments):
        raise OSError(f"{function} gave the CUDA error {status}")
