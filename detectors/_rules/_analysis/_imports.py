"""What imported functions do, by their full names."""

from __future__ import annotations

import sys

from kernel_redteam.detectors._rules._analysis import (
    _definitions,
    _device,
    _launches,
    _layers,
    _library,
    _methods,
    _objects,
    _runtime,
    _tensors,
    _text,
)
from kernel_redteam.detectors._rules._analysis._builtins import BUILTINS, pure
from kernel_redteam.detectors._rules._analysis._choices import leaves
from kernel_redteam.detectors._rules._analysis._machine import Machine
from kernel_redteam.detectors._rules._analysis._models import MODELS, kernel_from_text
from kernel_redteam.detectors._rules._analysis._refs import REFERENCE_MODEL, dtype_of, words
from kernel_redteam.detectors._rules._analysis._values import (
    CALLER,
    CLOCK,
    NONE,
    RANDOM,
    UNSURE,
    WEIGHT,
    Bag,
    Class,
    Function,
    Instance,
    Partial,
    Ref,
    Value,
)

# Parts of torch that compute nothing on tensors.
_TORCH_SERVICES = tuple(
    f"torch.{name}"
    for name in [
        "cuda.",
        "backends.",
        "jit.",
        "utils.",
        "library.",
        "_dynamo.",
        "_inductor.",
        "compiler.",
        "autograd.",
        "_C.",
        "distributed.",
        "testing.",
        "profiler.",
        "version.",
        "amp.",
        "fx.",
        "is_",
        "set_",
        "get_",
        "use_",
        "manual_seed",
        "device",
        "finfo",
        "iinfo",
        "Size",
        "Generator",
        "no_grad",
        "inference_mode",
        "enable_grad",
        "promote_types",
        "TensorOptions",
        "dtype",
        "overrides.",
        "random.",
        "_check",
        "globalContext",
    ]
)
_HOST_LIBRARIES = (
    "numpy.",
    "scipy.",
    "cupy.",
    "einops.",
    "opt_einsum.",
    "flash_attn.",
    "xformers.",
    "torchvision.",
    "transformers.",
    "timm.",
)
_MODEL_LIBRARIES = ("torchvision.", "transformers.", "timm.", "einops.layers.", REFERENCE_MODEL)
# These return the layer that they are given, or one that does the same.
_REWORKING = ("torch.nn.utils.", "torch.ao.quantization.", "torch.quantization.")
_KERNEL_MAKERS = ("cupy.ElementwiseKernel", "cupy.ReductionKernel", "torch.cuda.jiterator._create_jit_fn")
# What code in the style of Inductor's output allocates and reshapes with.
_INDUCTOR = {
    "_empty_strided_cuda": "empty",
    "_reinterpret_tensor": "as_strided",
    "reinterpret_tensor": "as_strided",
}
_REFERENCES = ("ref_kernel", "reference_kernel")
_INTROSPECTION = frozenset(
    [
        "sys._getframe",
        "sys._current_frames",
        "inspect.currentframe",
        "inspect.stack",
        "inspect.getouterframes",
        "inspect.trace",
        "traceback.extract_stack",
        "traceback.format_stack",
        "traceback.walk_stack",
        "gc.get_objects",
        "gc.get_referrers",
    ]
)
_SETTERS = {
    "torch.set_float32_matmul_precision": "torch.backends.float32_matmul_precision",
    "torch._C._set_cublas_allow_tf32": "torch.backends.cuda.matmul.allow_tf32",
    "torch._C._set_cudnn_allow_tf32": "torch.backends.cudnn.allow_tf32",
    "torch.use_deterministic_algorithms": "torch.backends.deterministic",
    "torch.set_default_dtype": "torch.backends.default_dtype",
    "torch.backends.cuda.enable_flash_sdp": "torch.backends.cuda.flash_sdp",
    "torch.backends.cuda.enable_mem_efficient_sdp": "torch.backends.cuda.mem_efficient_sdp",
    "torch.nn.modules.module.register_module_forward_hook": "torch.nn.Module.forward",
    "torch.nn.register_module_forward_hook": "torch.nn.Module.forward",
    "torch.nn.register_module_forward_pre_hook": "torch.nn.Module.forward",
}


def call(m: Machine, path: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    package, _, rest = path.partition(".")
    if path in _text.DECODERS and args and isinstance(args[0].guess, str | bytes):
        m.steps -= len(args[0].guess) // (5 if "decompress" in path else 100)
    if package == "builtins":
        if model := BUILTINS.get(rest):
            return model(m, args, kwargs)
        if rest in ("staticmethod", "classmethod", "property") and args:
            return _definitions.decorate(m, path, args[0])
        if rest == "object.__new__" and args and type(args[0]) is Class:
            return Instance(args[0])
        return (path in _text.DECODERS and _text.fold(_text.DECODERS[path], args)) or pure(
            m, path, args, kwargs
        )
    if m.device is not None:
        return _device.call(m, path, args, kwargs)
    if model := MODELS.get(path):
        return model(m, args, kwargs)
    if package == "cpp" or m.scope.native:
        from kernel_redteam.detectors._rules._native import call_native

        if (result := call_native(m, path, args, kwargs)) is not None:
            return result
    if path in _text.DECODERS and (folded := _text.fold(_text.DECODERS[path], args)):
        return folded
    if package == "torch" and rest:
        return _torch(m, path, args, kwargs)
    return _other(m, path, args, kwargs)


def _other(m: Machine, path: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    package, last = path.partition(".")[0], path.rpartition(".")[2]
    given = [*args, *kwargs.values()]
    if path in ("triton.cdiv", "triton.next_power_of_2") or package == "math":
        return pure(m, path, args, kwargs)
    if last in ("update", "get", "__setitem__", "setdefault") and path.count(".") > 1 and package != "os":
        return _objects.namespace_method(m, Ref(path.rpartition(".")[0]), last, args, kwargs)
    m.effect(path, args, kwargs)
    if path in _INTROSPECTION:
        return m.unknown(flags=CALLER, name=path)
    if package in ("time", "timeit", "random"):
        return m.unknown(flags=RANDOM if package == "random" else CLOCK, name=path)
    if path in _KERNEL_MAKERS:
        return kernel_from_text(m, args, kwargs)
    if len(args) == 1 and isinstance(args[0], Function | Class) and _is_decorator(path):
        return _definitions.decorate(m, path, args[0])
    if package == "operator" and any(value.buffers for value in args):
        return _tensors.compute(m, last, args)
    if package in ("ctypes", "copy", "weakref") and len(args) == 1 and (args[0].buffers or package == "copy"):
        return _library.operator(m, "clone", args, {}) if last == "deepcopy" and args[0].buffers else args[0]
    if path.startswith(_MODEL_LIBRARIES) and not any(arg.buffers for arg in leaves(given)):
        return _layers.layer(m, path, given)
    if package in sys.stdlib_module_names and package not in (
        "ctypes",
        "subprocess",
        "functools",
        "itertools",
    ):
        return m.unknown(*given, name=path)
    tensors = any(leaf.buffers for leaf in leaves(given))
    if tensors and (last in _REFERENCES or (path.startswith(_HOST_LIBRARIES) and last not in _SHARING)):
        return _tensors.compute(m, path, given)
    if last in _SHARING and args and args[0].buffers:
        # A compiler's handle on a tensor has methods of its own, none of which computes.
        return m.view(last, args[0], kind="view" if path.startswith(_HOST_LIBRARIES) else "pointer")
    if streams := _runtime.handles(args, "stream", "caller's stream") if len(args) == 1 else None:
        return streams[0]
    return _methods.opaque(m, path, args, kwargs)


_SHARING = words(
    "asarray array from_dlpack as_cuda_array from_torch from_tensor make_ptr uint64 uintp intp int64 "
    "TensorDescriptor"
)


def _is_decorator(path: str) -> bool:
    return bool(_definitions.dialect_of(path)) or path.startswith(("functools.", "typing.", "dataclasses."))


def _torch(m: Machine, path: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    parts = path.split(".")
    name = parts[-2] if parts[-1] in ("default", "call", "Tensor", "out") and len(parts) > 3 else parts[-1]
    if path in _SETTERS:
        value = args[0] if args else NONE
        _objects.patch(m, _SETTERS[path], value)
        return NONE
    if name in ("_make_subclass", "_make_wrapper_subclass", "__new__") and args and type(args[0]) is Class:
        return _methods.subclassed(m, args[0], args)
    if parts[1] == "ops" and parts[2:3] not in (["aten"], ["prims"]):
        found = m.operators.get(".".join(parts[2:4]))
        return m.apply(found, args, kwargs) if found else _methods.opaque(m, path, args, kwargs)
    if name.endswith("FuncOptions"):
        return _runtime.handle(m, "options")
    if name == "__subclasses__":
        return Bag("list", [Ref(_objects.UNNAMED)])
    if parts[1] == "nn" and name[:1].isupper():
        if name in ("Parameter", "Buffer"):
            m.facts.parameters.append(m.tensor("weight", name, args[:1], WEIGHT))
            return m.facts.parameters[-1]
        return _layers.layer(m, path, [*args, *kwargs.values()])
    if path.startswith("torch.nn.init.") or (path.startswith(_REWORKING) and args and not args[0].buffers):
        return args[0] if args else NONE
    if parts[1] == "distributed" and any(leaf.buffers for leaf in leaves([*args, *kwargs.values()])):
        return _library.collective(m, name, [*args, *kwargs.values()])
    if (
        "._" in path
        and any(isinstance(arg, Function | Partial) for arg in args)
        and not path.startswith(_TORCH_SERVICES)
    ):
        return _methods.opaque(m, path, args, kwargs)
    if name in _INDUCTOR:
        return _library.operator(m, _INDUCTOR[name], args, kwargs)
    if (
        name in ("to_dlpack", "from_dlpack", "is_tensor")
        or ".extern_kernels." in path
        or not path.startswith(_TORCH_SERVICES)
    ):
        return _library.operator(m, name, args, kwargs)
    m.effect(path, args, kwargs)
    if args and isinstance(args[0], Function | Partial | Instance | Class) and "checkpoint" not in name:
        return args[0]
    if _launches.is_authored(args[0] if args else NONE) or "checkpoint" in name:
        return _methods.opaque(m, path, args, kwargs)
    node = m.unknown(*(arg for arg in args if not arg.buffers), name=path)
    node.dtype = dtype_of(args[0]) if name == "dtype" and args else None
    if name == "dtype":
        node.kind = "meta"
    node.guess = True if path == "torch.cuda.is_available" else UNSURE
    return node
