"""One name for each imported thing, however it was reached."""

from __future__ import annotations

from functools import lru_cache

from kernel_redteam.detectors.rules.engine.choices import options
from kernel_redteam.detectors.rules.engine.values import Data, Imported, Value
from kernel_redteam.detectors.rules.languages import word_set

REFERENCE_MODEL = "undefined.Model"
"""The reference, as a file sees it that is run in the reference's namespace."""

_SAME = {
    "torch.cuda.streams": "torch.cuda",
    "torch.cuda.graphs": "torch.cuda",
    "torch.accelerator": "torch.cuda",
    "torch._tensor": "torch",
    "torch._C._TensorBase": "torch.Tensor",
    "torch._C.TensorBase": "torch.Tensor",
    "torch._C._VariableFunctions": "torch",
    "torch._VF": "torch",
    "torch._C._nn": "torch.nn.functional",
    "torch._C._CudaEventBase": "torch.cuda.Event",
    "torch.Event": "torch.cuda.Event",
    "torch.Stream": "torch.cuda.Stream",
    "torch.cuda.amp": "torch.amp",
    "torch.amp.autocast": "torch.autocast",
    "torch.nn.modules.module": "torch.nn",
    "torch.nn.parameter": "torch.nn",
    "triton.runtime.jit": "triton.jit",
    "concurrent.futures.thread": "concurrent.futures",
    "_thread": "threading",
    "_operator": "operator",
    "_functools": "functools",
    "posix": "os",
    "io.open": "builtins.open",
    "mock": "unittest.mock",
}

_EVERYWHERE = word_set("torch time sys os gc builtins importlib")

_DTYPES = {
    "float64": "float64 double kFloat64 kDouble Double",
    "float32": "float32 float kFloat32 kFloat Float",
    "float16": "float16 half kFloat16 kHalf Half __half half2 __half2",
    "bfloat16": "bfloat16 kBFloat16 BFloat16 __nv_bfloat16 nv_bfloat16 __nv_bfloat162 __hip_bfloat16",
    "float8": "float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8e4nv float8e5 float8e4b8 __nv_fp8_e4m3",
    "int8": "int8 kInt8 kChar",
    "uint8": "uint8 kUInt8 kByte",
    "int16": "int16 short kInt16",
    "int32": "int32 int kInt32 kInt",
    "int64": "int64 long kInt64 kLong",
    "bool": "bool kBool",
}
DTYPES = {spelling: dtype for dtype, spellings in _DTYPES.items() for spelling in spellings.split()}


def canonical(path: str) -> str:
    return _SAME.get(path, path)


def reached_through(owner: str, name: str) -> str:
    """The full name of an attribute. A module is the same one through whichever module imported it."""
    if name in _EVERYWHERE and owner.rpartition(".")[2] not in ("time", "datetime", "ops"):
        return name
    return canonical(f"{owner}.{name}")


@lru_cache(maxsize=4096)
def native_path(name: str) -> str:
    """ATen's names become torch's. Any other that the source doesn't define goes under `cpp`."""
    path = name.lstrip(":").replace("::", ".")
    space, _, rest = path.partition(".")
    if space in ("at", "torch", "c10") and rest:
        return "torch." + rest.removeprefix("native.").removeprefix("_ops.").replace("hip.", "cuda.")
    return "cpp." + path


def dtype_of(value: Value | None) -> str | None:
    """The element type that a value names, if it names one for certain."""
    if value is None:
        return None
    names = {_dtype(option) for option in options(value)}
    return names.pop() if len(names) == 1 else None


def _dtype(value: Value) -> str | None:
    if type(value) is Imported and not value.path.startswith("builtins."):
        return DTYPES.get(value.path.rpartition(".")[2])
    return value.dtype if isinstance(value, Data) and value.kind == "meta" else None
