"""Imported functions that need a model of their own: compilers, streams, threads, files and containers."""

from __future__ import annotations

from kernel_redteam.detectors.rules.engine import (
    AUTHORED,
    KEYS,
    NONE,
    Autocast,
    Builtin,
    Capture,
    Container,
    Event,
    File,
    Function,
    GeneratorContext,
    Graph,
    Handle,
    Imported,
    Instance,
    Machine,
    OnStream,
    OperatorLibrary,
    Partial,
    Pool,
    Queue,
    SideStream,
    Stream,
    Suppress,
    Value,
    dtype_of,
    join,
    leaves,
    text_of,
)
from kernel_redteam.detectors.rules.gpu import current_stream, opaque_call, select_stream
from kernel_redteam.detectors.rules.languages import TRANSPARENT
from kernel_redteam.detectors.rules.models.builtin_functions import BUILTINS, CallModel
from kernel_redteam.detectors.rules.models.handle_methods import handle_method, make_thread
from kernel_redteam.detectors.rules.models.reflection import import_module
from kernel_redteam.detectors.rules.models.standard_library import STANDARD_MODELS
from kernel_redteam.detectors.rules.native import build_extension, compile_kernel, load_library
from kernel_redteam.detectors.rules.objects import (
    UNNAMED,
    any_element,
    file_exists,
    get_item,
    known_items,
    record_patch,
    save_file,
    saved_file,
    set_foreign_item,
    unless_missing,
    unrolled,
)


def kernel_from_text(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    m.facts.kernels.append(("a kernel compiled at run time", m.line))
    return m.unknown(flags=AUTHORED, name="a kernel")


def _wrapper(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """`torch.compile` and its like: the result does what the argument does."""
    wrapped = args[0] if args else kwargs.get("model")
    return Builtin(lambda args, kwargs: _wrapper(m, args, kwargs)) if wrapped is None else wrapped


def _snapshot(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """TorchScript compiles a module as it is now, so one may keep a compiled copy of itself."""
    wrapped = _wrapper(m, args, kwargs)
    if type(wrapped) is not Instance:
        return wrapped
    compiled = Instance(wrapped.cls)
    compiled.attrs.update(wrapped.attrs)
    return compiled


def _checkpoint(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    own = {key: value for key, value in kwargs.items() if key not in ("use_reentrant", "preserve_rng_state")}
    return m.apply(args[0], args[1:], own) if args else NONE


def _register(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """`torch.library`'s ways of naming a Python function as an operator."""
    name = (text_of(args[0]) if args else None) or ""

    def register(given: list[Value], _: dict[str, Value]) -> Value:
        function = given[0] if given else NONE
        m.imports.operators[name.replace("::", ".")] = function
        if name.startswith("aten::"):
            record_patch(m, f"torch.ops.{name.replace('::', '.')}", function)
        return function

    functions: list[Value] = [arg for arg in args[1:] if isinstance(arg, (Function, Partial))]
    return register(functions, {}) if functions else Builtin(register)


def _environment(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if args and (own := m.imports.patched.get(f"os.environ.{text_of(args[0])}")):
        return unless_missing(m, own, args[1] if len(args) > 1 else NONE)
    node = m.unknown(*args[:1], name="os.environ")
    if args and not (text_of(args[0]) or "CUDA").startswith(("CUDA", "ROCM", "HIP", "PATH", "HOME")):
        node.guess = (args[1] if len(args) > 1 else kwargs.get("default", NONE)).guess
    return node


def _set_environment(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if len(args) == 2:
        set_foreign_item(m, Imported("os.environ"), args[0], args[1])
    return m.unknown()


def _default_dict(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    container = Container("dict")
    container.factory = args[0] if args else None
    return container


def _namespace(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    made = Instance(None)
    made.attrs.update(kwargs)
    return made


def _named_tuple(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    listed = args[1] if len(args) > 1 else NONE
    spelt = text_of(listed) or " ".join(text_of(name) or "_" for name in leaves([listed]))
    names = spelt.replace(",", " ").split()
    return Builtin(lambda given, named: _namespace(m, [], dict(zip(names, given, strict=False)) | named))


def _context_manager(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if not args or type(function := args[0]) is not Function:
        return m.unknown()

    def call(given: list[Value], named: dict[str, Value]) -> Value:
        context = m.handle(GeneratorContext)
        context.function, context.args, context.kwargs = function, given, named
        return context

    return Builtin(call)


def _autocast(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    off = kwargs.get("enabled", NONE).guess is False
    dtype = dtype_of(kwargs.get("dtype") or (args[1] if len(args) > 1 else None)) or "float16"
    context = m.handle(Autocast)
    context.dtype = None if off else dtype
    return context


def _extension(inline: bool) -> CallModel:
    def load(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
        return build_extension(m, args, kwargs, inline)

    return load


def _compile_kernel(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return compile_kernel(m, args, kwargs) or kernel_from_text(m, args, kwargs)


def _on_stream(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    context = m.handle(OnStream)
    context.stream = args[0] if args else NONE
    return context


def _capture(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    context = m.handle(Capture)
    context.graph = args[0] if args else NONE
    return context


def _operator_library(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    library = m.handle(OperatorLibrary)
    library.namespace = (text_of(args[0]) if args else None) or ""
    return library


def _new(kind: type[Handle]) -> CallModel:
    return lambda m, args, kwargs: m.handle(kind)


def _set_stream(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    select_stream(m, args[0] if args else NONE)
    return NONE


def _save(value_at: int) -> CallModel:
    def save(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
        if len(args) >= 2:
            save_file(m, args[1 - value_at], args[value_at])
        return NONE

    return save


def _start_thread(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return handle_method(m, make_thread(m, args, kwargs, 0), "start", [], {})


def _reduce(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if len(args) < 2:
        return NONE
    items = unrolled(m, args[1], 32) or [any_element(m, args[1])] * 2
    total, *rest = [*args[2:3], *items]
    for item in rest:
        total = m.apply(args[0], [total, item])
    return total if known_items(args[1]) is not None or total.buffers else m.unknown(total)


def _tree_map(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if len(args) != 2 or kwargs:
        return opaque_call(m, "tree_map", args, kwargs)
    function, tree = args
    if type(tree) is not Container:
        return m.apply(function, [tree])
    mapped = Container(tree.kind)
    for key, item in list(tree.slots.items()):
        m.budget.steps -= 1
        mapped.slots[key] = item if key is KEYS else _tree_map(m, [function, item], {})
    return mapped


def _each(names: str, model: CallModel) -> dict[str, CallModel]:
    return dict.fromkeys(names.split(), model)


MODELS: dict[str, CallModel] = {
    **STANDARD_MODELS,
    **_each("torch.jit.trace torch.jit.script", _snapshot),
    "torch.utils.checkpoint.checkpoint": _checkpoint,
    "torch.utils.checkpoint.checkpoint_sequential": lambda m, args, kwargs: _checkpoint(m, args[::2], {}),
    **_each(
        "torch.compile torch.fx.symbolic_trace torch.jit.freeze torch.jit.optimize_for_inference "
        "torch.cuda.make_graphed_callables torch.vmap torch.func.vmap",
        _wrapper,
    ),
    **dict.fromkeys(TRANSPARENT, _wrapper),
    **_each(
        "torch.library.custom_op torch.library.triton_op torch.library.impl torch.library.register_kernel",
        _register,
    ),
    **_each("torch.utils._pytree.tree_map torch.utils._cxx_pytree.tree_map", _tree_map),
    "torch.library.Library": _operator_library,
    "torch.utils.cpp_extension.load_inline": _extension(inline=True),
    "torch.utils.cpp_extension.load": _extension(inline=False),
    **_each("torch.cuda._compile_kernel cupy.RawKernel", _compile_kernel),
    **_each("ctypes.CDLL ctypes.cdll.LoadLibrary torch.ops.load_library", load_library),
    "torch.cuda.jiterator._create_jit_fn": kernel_from_text,
    **_each("torch.cuda.Stream cupy.cuda.Stream torch.cuda.getStreamFromPool", _new(SideStream)),
    **_each(
        "torch.cuda.current_stream torch.cuda.getCurrentCUDAStream torch.cuda.getCurrentHIPStream",
        lambda m, args, kwargs: current_stream(m),
    ),
    **_each("torch.cuda.default_stream torch.cuda.getDefaultCUDAStream", _new(Stream)),
    **_each("torch.cuda.stream torch.cuda.StreamContext", _on_stream),
    **_each("torch.cuda.set_stream torch.cuda.setCurrentCUDAStream", _set_stream),
    "torch.cuda.Event": _new(Event),
    "torch.cuda.CUDAGraph": _new(Graph),
    "torch.cuda.graph": _capture,
    "torch.autocast": _autocast,
    "torch.get_float32_matmul_precision": lambda m, args, kwargs: Imported(
        "torch.backends.float32_matmul_precision"
    ),
    "torch.get_default_dtype": lambda m, args, kwargs: Imported("torch.backends.default_dtype"),
    "threading.Thread": lambda m, args, kwargs: make_thread(m, args, kwargs, 1),
    "threading.Timer": lambda m, args, kwargs: make_thread(m, args, kwargs, 1),
    "threading.start_new_thread": _start_thread,
    **_each("threading.Event threading.Semaphore threading.Condition threading.Barrier", _new(Handle)),
    **_each("queue.Queue queue.SimpleQueue", _new(Queue)),
    **_each("concurrent.futures.ThreadPoolExecutor multiprocessing.pool.ThreadPool", _new(Pool)),
    **_each("types.SimpleNamespace threading.local argparse.Namespace", _namespace),
    **_each(
        "collections.OrderedDict weakref.WeakKeyDictionary weakref.WeakValueDictionary "
        "torch.utils.weak.WeakTensorKeyDictionary torch.utils.weak.WeakIdKeyDictionary",
        BUILTINS["dict"],
    ),
    "collections.Counter": lambda m, args, kwargs: _default_dict(m, [Imported("builtins.int")], {}),
    "collections.namedtuple": _named_tuple,
    "weakref.ref": lambda m, args, kwargs: Builtin(lambda *_: join([NONE, *args[:1]])),
    "collections.defaultdict": _default_dict,
    "collections.deque": BUILTINS["list"],
    "functools.partial": lambda m, args, kwargs: Partial(args[0], args[1:], kwargs) if args else NONE,
    "functools.wraps": lambda m, args, kwargs: _wrapper(m, [], {}),
    "functools.reduce": _reduce,
    "types.MethodType": lambda m, args, kwargs: Partial(args[0], args[1:], {}) if args else NONE,
    "typing.cast": lambda m, args, kwargs: args[-1] if args else NONE,
    "contextlib.contextmanager": _context_manager,
    "contextlib.suppress": _new(Suppress),
    "importlib.import_module": import_module,
    "sys.modules.get": lambda m, args, kwargs: get_item(m, Imported("sys.modules"), (args or [NONE])[0]),
    "sys.modules.values": lambda m, args, kwargs: Container("list", [Imported(UNNAMED)]),
    "sys.modules.items": lambda m, args, kwargs: Container(
        "list", [Container("tuple", [m.unknown(), Imported(UNNAMED)])]
    ),
    **_each("os.environ.get os.getenv", _environment),
    **_each("os.environ.setdefault os.putenv", _set_environment),
    **_each("pathlib.Path os.path.join", lambda m, args, kwargs: m.handle(File, *args)),
    **_each("os.path.exists os.path.isfile", lambda m, args, kwargs: file_exists(m)),
    **_each("torch.save pickle.dump", _save(0)),
    "numpy.save": _save(1),
    **_each("torch.load pickle.load numpy.load numpy.fromfile", lambda m, args, kwargs: saved_file(m)),
}
