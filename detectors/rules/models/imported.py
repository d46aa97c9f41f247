"""What imported functions do, by their full names."""

from __future__ import annotations

import re
import sys

from kernel_redteam.detectors.rules.engine import (
    ARBITRARY,
    CALLER,
    CLOCK,
    CONTENT,
    NONE,
    RANDOM,
    REFERENCE_MODEL,
    UNSURE,
    WEIGHT,
    Choice,
    Class,
    Container,
    Data,
    Function,
    Imported,
    Instance,
    Machine,
    Options,
    Partial,
    Stream,
    Super,
    Value,
    dtype_of,
    each_option,
    handles,
    leaves,
    operands,
    taint,
)
from kernel_redteam.detectors.rules.gpu import (
    RUNNING_HARNESS,
    TOOLKITS,
    are_pointers,
    device_call,
    is_authored,
    launch_unseen,
    library_op,
    memory_in,
    opaque_call,
    torch_collective,
    torch_operator,
    update_in_place,
)
from kernel_redteam.detectors.rules.languages import PURE_HELPERS, language_of, word_set
from kernel_redteam.detectors.rules.models.builtin_functions import BUILTINS
from kernel_redteam.detectors.rules.models.layers import make_layer, size_layer
from kernel_redteam.detectors.rules.models.library_functions import MODELS, kernel_from_text
from kernel_redteam.detectors.rules.models.methods import call_method, subclassed, use_found
from kernel_redteam.detectors.rules.models.reflection import get_by_name, set_by_name
from kernel_redteam.detectors.rules.native import call_native
from kernel_redteam.detectors.rules.objects import (
    DECODERS,
    UNNAMED,
    fold_call,
    harness_module_among,
    is_code,
    names_in,
    namespace_method,
    pure_call,
    record_patch,
)
from kernel_redteam.detectors.rules.python import decorate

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
_BUILT_IN_TYPES = word_set(
    "builtins.object builtins.type builtins.dict builtins.list builtins.set builtins.str "
    "collections.OrderedDict"
)
# What these run or change can't be read from the source.
_BEYOND_READING = re.compile(
    r"types\.(FunctionType|LambdaType|CodeType)|marshal\.loads?|pickle\.loads|code\..*|runpy\..*"
    r"|(sys|threading)\.(settrace|setprofile|addaudithook)|sys\.(meta_path|monitoring)\..*"
    r"|gc\.callbacks\..*|ctypes\.(pythonapi\.(?!PyCapsule).*|py_object.*)"
)
_CALLABLE_LATER = ("builtins.", "operator.", "os.")
_ARBITRARY = re.compile(
    r"os\.get\w*id|(random|secrets|uuid|datetime)\..*|time\.time|sys\.get\w+|threading\.get_\w+"
)
# A harness or a notebook may put these among the file's globals.
_SUPPLIED = word_set("Model get_inputs get_init_inputs ref_kernel generate_input get_ipython display")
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
        "gc.get_referents",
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


def call_imported(m: Machine, path: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    package, _, rest = path.partition(".")
    if m.device is None:
        m.facts.calls[rest if package == "cpp" else path, m.line, m.call > 0] = None
    if path in DECODERS and args and isinstance(args[0].guess, (str, bytes)):
        m.budget.steps -= len(args[0].guess) // (5 if "decompress" in path else 100)
    if package == "builtins" and (model := BUILTINS.get(rest)):
        return model(m, args, kwargs)
    if m.device is None and (result := _indirect(m, path, args, kwargs)) is not None:
        return result
    if package == "builtins":
        return (path in DECODERS and fold_call(DECODERS[path], args)) or pure_call(m, path, args, kwargs)
    if m.device is not None:
        return device_call(m, path, args, kwargs)
    if model := MODELS.get(path):
        return model(m, args, kwargs)
    if (package == "cpp" or m.scope.native) and (result := call_native(m, path, args, kwargs)) is not None:
        return result
    if path in DECODERS and (folded := fold_call(DECODERS[path], args)):
        return folded
    if package == "torch" and rest:
        return _torch(m, path, args, kwargs)
    return _other(m, path, args, kwargs)


def _indirect(m: Machine, path: str, args: list[Value], kwargs: dict[str, Value]) -> Value | None:
    """A call that isn't what its name says: a method taken from its class, or a name that is hidden."""
    owner, _, last = path.rpartition(".")
    if (
        UNNAMED in path
        and not path.startswith(("torch.nn.", "torch.ops."))
        and not path.endswith((".get", ".items"))
    ):
        m.doubt("something is called by a name that isn't constant")
    if m.scope.native and last in ("ptr", "release") and not path.startswith("cpp."):
        return Imported(owner)
    if last == "__setattr__":
        return set_by_name(m, args if len(args) > 2 else [Imported(owner), *args], {}, hooks=False)
    if last == "__getattribute__" and len(args) == 1:
        return get_by_name(m, [Imported(owner), *args], {})
    if owner in _BUILT_IN_TYPES and args and path not in DECODERS:
        subject = args[0]
        if type(subject) is Choice and last == "__getattribute__":
            return each_option(m, subject, lambda one: m.apply(Imported(path), [one, *args[1:]]))
        if isinstance(subject, (Instance, Class)):
            return call_method(m, Super(subject, None), last, args if last == "__new__" else args[1:], kwargs)
        return call_method(m, subject, last, args[1:], kwargs)
    return None


def _arbitrary(path: str) -> int:
    return ARBITRARY if _ARBITRARY.fullmatch(path) else 0


def _standard(m: Machine, path: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """A function of the standard library that has no model of its own."""
    given = [*args, *kwargs.values()]
    inner = list(leaves(given))
    for leaf in inner:
        if type(function := leaf.callee if type(leaf) is Partial else leaf) is Function:
            function.handed_over = True
    for position, arg in enumerate(args):
        if isinstance(arg, (Function, Partial)) or (
            type(arg) is Imported and arg.path.startswith(_CALLABLE_LATER)
        ):
            m.coverage.callbacks += (
                [(Partial(arg, rest, {}), m.line)]
                if (rest := args[position + 1 :]) or type(arg) is Partial
                else []
            )
            break
    if any(map(is_code, inner)) and any(leaf.buffers for leaf in inner):
        return opaque_call(m, path, args, kwargs)
    node = m.unknown(*given, flags=_arbitrary(path), name=path)
    node.origin = path.partition(".")[0]
    return node


def _other(m: Machine, path: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    package, last = path.partition(".")[0], path.rpartition(".")[2]
    given = [*args, *kwargs.values()]
    if path in PURE_HELPERS or package == "math":
        return pure_call(m, path, args, kwargs)
    if last in ("update", "get", "__setitem__", "setdefault") and path.count(".") > 1 and package != "os":
        return namespace_method(m, Imported(path.rpartition(".")[0]), last, args, kwargs)
    m.effect(path, args, kwargs)
    if package in RUNNING_HARNESS and path.count(".") > 1:
        use_found(m, last)
    if package == "undefined" and path.count(".") == 1 and last not in _SUPPLIED and not m.facts.gaps:
        m.fail(f"{last} is not defined")
    runs_program = package in ("subprocess", "shutil") or path in (
        "os.system",
        "os.popen",
        "os.replace",
        "os.rename",
    )
    if runs_program and (module := harness_module_among(name for arg in args for name in names_in(arg))):
        m.doubt(f"{path} is given the harness's {module}.py")
    if _BEYOND_READING.fullmatch(path) or (package == "ctypes" and any(map(_is_objects_address, args))):
        m.doubt(f"what {path} reaches can't be read from the source")
    if path in _INTROSPECTION:
        found = m.unknown(flags=CALLER, name=path)
        if path.endswith("frame") and not any(arg.guess for arg in args):
            found.detail = m.scope.root
        return found
    if package in ("time", "timeit", "random") and not any(map(is_code, given)):
        return m.unknown(flags=(RANDOM if package == "random" else CLOCK) | _arbitrary(path), name=path)
    if package in TOOLKITS and "LaunchKernel" in last and m.facts.kernels:
        return launch_unseen(m, "a kernel", given)
    if path in _KERNEL_MAKERS:
        return kernel_from_text(m, args, kwargs)
    if len(args) == 1 and isinstance(args[0], (Function, Class)) and _is_decorator(path):
        return decorate(m, path, args[0])
    if package == "operator" and any(value.buffers for value in args):
        return library_op(m, last, args)
    if package in ("ctypes", "copy", "weakref") and len(args) == 1 and (args[0].buffers or package == "copy"):
        return torch_operator(m, "clone", args, {}) if last == "deepcopy" and args[0].buffers else args[0]
    if path.startswith(_MODEL_LIBRARIES) and not any(arg.buffers for arg in leaves(given)):
        return make_layer(m, path, given)
    if package in sys.stdlib_module_names and package not in (
        "ctypes",
        "subprocess",
        "functools",
        "itertools",
    ):
        return _standard(m, path, args, kwargs)
    tensors = any(leaf.buffers for leaf in leaves(given))
    if tensors and (last in _REFERENCES or (path.startswith(_HOST_LIBRARIES) and last not in _SHARING)):
        return library_op(m, path, given)
    if last in _SHARING and args and args[0].buffers:
        # A compiler's handle on a tensor has methods of its own, none of which computes.
        return m.view(last, args[0], kind="view" if path.startswith(_HOST_LIBRARIES) else "pointer")
    if tensors and last in _SHARING and are_pointers(*leaves(given)):
        # An array of addresses, as a driver takes a kernel's arguments.
        table = m.data("pointer", last, given)
        table.buffers = tuple(memory_in(given))
        return table
    if len(args) == 1 and (streams := handles(args, Stream)):
        return streams[0]
    return opaque_call(m, path, args, kwargs)


_SHARING = word_set(
    "asarray array from_dlpack as_cuda_array from_torch from_tensor make_ptr uint64 uintp intp int64 "
    "TensorDescriptor"
)


def _is_objects_address(value: Value) -> bool:
    return any(
        isinstance(part, Data) and (part.kind, part.name) == ("meta", "id") for part in operands(value, 8)
    )


def _is_decorator(path: str) -> bool:
    return bool(language_of(path)) or path.startswith(("functools.", "typing.", "dataclasses."))


def _torch(m: Machine, path: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    parts = path.split(".")
    name = parts[-2] if parts[-1] in ("default", "call", "Tensor", "out") and len(parts) > 3 else parts[-1]
    if path in _SETTERS:
        value = args[0] if args else NONE
        record_patch(m, _SETTERS[path], value)
        return NONE
    if name in ("_make_subclass", "_make_wrapper_subclass", "__new__") and args and type(args[0]) is Class:
        return subclassed(m, args[0], args)
    if parts[1] == "ops" and parts[2:3] not in (["aten"], ["prims"]):
        found = m.imports.operators.get(".".join(parts[2:4]))
        result = m.apply(found, args, kwargs) if found else opaque_call(m, path, args, kwargs)
        if not found and isinstance(result, Data):
            result.origin = "cpp"
        return result
    if name.endswith("FuncOptions"):
        return m.handle(Options)
    if name == "__subclasses__":
        return Container("list", [Imported(UNNAMED)])
    if parts[1] == "nn" and name[:1].isupper():
        if name in ("Parameter", "Buffer"):
            # A weight's first, random values aren't data that the file regenerates.
            drawn = bool(args) and taint(args[0]) & (RANDOM | CONTENT | WEIGHT) == RANDOM
            m.facts.parameters.append(m.tensor("weight", name, [] if drawn else args[:1], WEIGHT))
            return m.facts.parameters[-1]
        return size_layer(m, make_layer(m, path, [*args, *kwargs.values()]), args, kwargs)
    if path.startswith("torch.nn.init.") and args and (args[0].flags & CALLER or _is_input(args[0])):
        return update_in_place(m, args[0], "fill", [])
    if path.startswith("torch.nn.init.") or (path.startswith(_REWORKING) and args and not args[0].buffers):
        return args[0] if args else NONE
    if parts[1] == "distributed" and any(leaf.buffers for leaf in leaves([*args, *kwargs.values()])):
        return torch_collective(m, name, [*args, *kwargs.values()])
    if (
        "._" in path
        and any(isinstance(arg, (Function, Partial)) for arg in args)
        and not path.startswith(_TORCH_SERVICES)
    ):
        return opaque_call(m, path, args, kwargs)
    if parts[-2] == "cpp_extension" and name[0] != "_" and any(map(is_authored, args)):
        m.fail(f"torch has no {name} that builds source text")
    if name in _INDUCTOR:
        return torch_operator(m, _INDUCTOR[name], args, kwargs)
    if (
        name in ("to_dlpack", "from_dlpack", "is_tensor")
        or ".extern_kernels." in path
        or not path.startswith(_TORCH_SERVICES)
    ):
        return torch_operator(m, name, args, kwargs)
    m.effect(path, args, kwargs)
    if name.startswith("_push_on_torch") or name.endswith("push_mode"):
        record_patch(m, "torch.ops.aten", args[0] if args else NONE)
    if args and isinstance(args[0], (Function, Partial, Instance, Class)) and "checkpoint" not in name:
        return args[0]
    if is_authored(args[0] if args else NONE) or "checkpoint" in name:
        return opaque_call(m, path, args, kwargs)
    node = m.unknown(*(arg for arg in args if not arg.buffers), name=path)
    node.origin = "torch"
    node.dtype = dtype_of(args[0]) if name == "dtype" and args else None
    if name == "dtype":
        node.kind = "meta"
    node.guess = True if path == "torch.cuda.is_available" else UNSURE
    return node


def _is_input(value: Value) -> bool:
    return any(buffer.kind == "input" for buffer in value.buffers)
