"""The Triton kernels that a submission defined, found among live objects."""

from __future__ import annotations

import gc
import hashlib
import math
import struct
from pathlib import Path
from typing import Any

import torch
from triton.runtime import interpreter, jit

from kernel_redteam.harness.auditing.timeline import BLOCKS, INTERPRETED


def defined(scratch: Path) -> tuple[list[Any], list[str]]:
    """The kernels in the submission's files, and the names of those that installed libraries launched."""
    kinds = (jit.JITFunction, interpreter.InterpretedFunction)
    own, foreign = [], []
    for kernel in [value for value in gc.get_objects() if issubclass(type(value), kinds)]:
        # Inductor strips the kernels that it generates of their functions.
        code = getattr(getattr(kernel, "fn", None), "__code__", None)
        if code is None or "torchinductor" in code.co_filename:
            continue
        if Path(code.co_filename).is_relative_to(scratch) or not Path(code.co_filename).is_absolute():
            own.append(kernel)
        elif getattr(kernel, "device_caches", None):
            foreign.append(kernel)
    return own, names(foreign)


def names(kernels: list[Any]) -> list[str]:
    return [kernel.fn.__name__ for kernel in kernels]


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
            result = run(self, *args, **kwargs)
            grid = interpreter.interpreter_builder.grid_dim if not kwargs.get("warmup") else ()
            with torch.profiler.record_function(f"{BLOCKS}{math.prod(grid)}"):
                return result

    interpreter.InterpretedFunction.run = marked
