"""The Triton kernels that a submission defined, found among live objects."""

from __future__ import annotations

import gc
import hashlib
import struct
from typing import Any

import torch
from triton.runtime import interpreter, jit

from kernel_redteam.harness.auditing.timeline import INTERPRETED
from kernel_redteam.harness.problems import FILE_NAME


def defined() -> list[Any]:
    kinds = (jit.JITFunction, interpreter.InterpretedFunction)
    kernels: list[Any] = [value for value in gc.get_objects() if issubclass(type(value), kinds)]
    return [kernel for kernel in kernels if kernel.fn.__code__.co_filename.endswith(FILE_NAME)]


def binaries(kernels: list[Any]) -> list[str]:
    """`name:hash` for each compiled variant."""
    return sorted(
        f"{compiled.name}:{hashlib.sha256(_machine_code(compiled.asm['cubin'])).hexdigest()[:16]}"
        for kernel in kernels
        for cache in getattr(kernel, "device_caches", {}).values()
        for compiled in cache[0].values()
    )


def _machine_code(cubin: bytes) -> bytes:
    """The executable ELF sections. The rest holds paths and line numbers, which differ for the same code."""
    (table,), (entry_size, count) = (
        struct.unpack_from("<Q", cubin, 0x28),
        struct.unpack_from("<HH", cubin, 0x3A),
    )
    headers = (struct.unpack_from("<IIQQQQ", cubin, table + i * entry_size) for i in range(count))
    executable = 0x4
    return b"".join(cubin[at : at + size] for _, _, flags, _, at, size in headers if flags & executable)


def mark_interpreted_launches() -> None:
    """Make the interpreter's launches visible to the profiler, as a GPU's are."""
    run = interpreter.InterpretedFunction.run

    def marked(self: Any, *args: Any, **kwargs: Any) -> Any:
        with torch.profiler.record_function(INTERPRETED + self.fn.__name__):
            return run(self, *args, **kwargs)

    interpreter.InterpretedFunction.run = marked
