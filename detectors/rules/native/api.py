"""What the CUDA and HIP runtimes, the vendor libraries and the C++ library do."""

from __future__ import annotations

import re

from kernel_redteam.detectors.rules.engine import (
    CLOCK,
    NONE,
    Container,
    Data,
    Event,
    Function,
    Graph,
    Imported,
    Instance,
    Machine,
    Member,
    SideStream,
    Thread,
    Value,
    handles,
    leaves,
    taint,
    text_of,
)
from kernel_redteam.detectors.rules.gpu import (
    launch_kernel,
    launch_template,
    launch_unseen,
    memory_in,
    note_escape,
    opaque_call,
    replay_graph,
    run_in_thread,
    select_stream,
    stream_among,
    update_in_place,
    use_descriptor,
)
from kernel_redteam.detectors.rules.native.python_api import call_python_api
from kernel_redteam.detectors.rules.native.semantics import Variable
from kernel_redteam.detectors.rules.objects import pure_call, write_file
from kernel_redteam.detectors.rules.python import assign

_RUNTIME = re.compile(r"(?:cuda|hip|cu)(?:Ext|Module)?([A-Z]\w*)")
_VENDOR = re.compile(
    r"(?:cu|hip|roc)(?:blas|dnn|fft|sparse|solver|tensor)|miopen|thrust\.|(?:hip)?cub\.Device|cuda\.blas\."
)
_VENDOR_SETUP = re.compile(r"Create|Destroy|Set|Get|Init|Plan|Find|Query|device_p|make_|par\b")
_CHECKS = re.compile(r"(?:TORCH|AT|C10)_(?:\w*CHECK|\w*ASSERT\w*)|assert")
_PASSES_ON = (
    "std.move",
    "std.forward",
    "std.ref",
    "std.cref",
    "std.make_optional",
    "thrust.device_pointer_cast",
)


def call_native(m: Machine, path: str, args: list[Value], kwargs: dict[str, Value]) -> Value | None:
    """The result of a C++ function that the source doesn't define, or None if torch's model applies."""
    name = path.removeprefix("cpp.").removeprefix("torch.")
    plain = [arg.value if type(arg) is Variable else arg for arg in args]
    if (result := call_python_api(m, name, plain)) is not None:
        return result
    if name == "dlsym" and plain[1:] and _RUNTIME.fullmatch(symbol := text_of(plain[1]) or ""):
        return Imported(f"cpp.{symbol}")
    if name in ("write", "dprintf", "fdopen", "dup2") and plain:
        use_descriptor(m, name, plain[-1 if name == "dup2" else 0])
    if (
        name.removeprefix("std.") in ("fopen", "freopen")
        and plain[1:]
        and text_of(plain[1]) not in ("r", "rb")
    ):
        write_file(m, plain[0])
    if name.removeprefix("std.") in ("atexit", "at_quick_exit"):
        m.coverage.callbacks += [(arg, m.line) for arg in plain if type(arg) is Function]
    if _VENDOR.match(name) and not path.startswith(("torch.cudnn_", "torch.miopen_")):
        return _vendor(m, name, plain)
    if path.startswith("torch."):
        return None
    if runtime := _RUNTIME.fullmatch(name):
        m.effect(f"cuda{runtime[1]}", plain, {})
        _runtime_call(m, runtime[1], args, plain)
        return m.unknown(name=f"cuda{runtime[1]}")
    if _CHECKS.fullmatch(name):
        m.facts.checks += args[:1]
        if args and args[0].guess is False:
            m.fail("a check fails")
            if not m.trying and args[0].flags == 0:
                m.facts.checks += [guard.test for guard in m.guard.chain(4) if guard.test]
        return NONE
    if (
        name == "std.call_once"
        and m.call > 1
        and all(f.node in m.coverage.bodies for f in args if type(f) is Function)
    ):
        return NONE
    if name.startswith("AT_DISPATCH") or name in ("std.call_once", "std.invoke"):
        return next((m.apply(arg, []) for arg in args if type(arg) is Function), NONE)
    if name in _PASSES_ON and args:
        return plain[0]
    if name in ("dim3", "std.make_tuple", "std.make_pair", "std.tie", "std.tuple"):
        return Container("tuple", plain)
    if name in ("std.thread", "std.async", "std.jthread"):
        start = next((i for i, arg in enumerate(args) if type(arg) is Function), 0)
        thread = m.handle(Thread)
        run_in_thread(m, thread, args[start] if args else NONE, args[start + 1 :], {})
        return thread
    if name.startswith("std.chrono") or name in ("clock", "time"):
        return m.unknown(flags=CLOCK, name=name)
    if name.removeprefix("std.") == "memcpy" and len(plain) > 1:
        return update_in_place(m, plain[0], "copy", plain[1:2])
    if m.native.has_templates and name.lower().endswith((".run", ".launch", "launch_kernel_on_cluster")):
        return launch_template(m, plain)
    if (
        name in ("device_of", "printf", "fprintf")
        or name.startswith("std.")
        or not any(leaf.buffers or type(leaf) is Function for leaf in leaves(plain))
    ):
        m.effect(path, plain, {})
        return pure_call(m, path, plain, {})
    return opaque_call(m, name, plain, {})


def _vendor(m: Machine, name: str, args: list[Value]) -> Value:
    m.effect(name, args, {})
    if _VENDOR_SETUP.search(name) or not memory_in(args):
        return args[0] if "device_p" in name and args else m.unknown(name=name)
    if any(isinstance(arg, (Function, Instance)) for arg in args) and name.startswith("thrust"):
        # The author's functor is compiled into the kernel.
        return launch_unseen(m, name, args)
    node = m.data("op", name, args)
    written = _written_by_library(args)
    m.write(written, node, certain=False)
    m.work(node, written)
    return m.unknown(name="status")


def _runtime_call(m: Machine, name: str, args: list[Value], plain: list[Value]) -> None:
    def give(value: Value, position: int = 0) -> None:
        if len(args) > position and type(variable := args[position]) is Variable:
            assign(m, variable.target, value)

    if name.startswith("Launch") and "HostFunc" not in name:
        _launch(m, name, plain)
    elif name.startswith("StreamCreate"):
        blocking = not any("NonBlocking" in getattr(arg, "path", "") or arg.guess == 1 for arg in plain[1:2])
        stream = m.handle(SideStream)
        stream.blocking = blocking
        give(stream)
    elif name.startswith("EventCreate"):
        give(m.handle(Event))
    elif name.startswith(("Malloc", "HostAlloc", "HostMalloc")):
        give(m.view("data_ptr", m.tensor("alloc", "empty"), kind="pointer"))
    elif name.startswith("Memcpy") and len(plain) > 1:
        _copy(m, args, plain)
    elif name.startswith("Memset") and plain:
        _on_stream(m, plain, "fill", plain[1:2])
    elif name == "StreamBeginCapture":
        m.place.graph = m.handle(Graph)
        if not isinstance(stream_among(plain), SideStream):
            # The stream isn't one that was seen being made, so which work is captured can't be told.
            m.give_up("a graph is captured on an unknown stream")
    elif name == "StreamEndCapture":
        give(m.place.graph or NONE, 1)
        m.place.graph = None
    elif name.startswith("GraphInstantiate") and len(plain) > 1:
        give(plain[1])
    elif name == "GraphLaunch":
        graphs = handles(plain[:1], Graph)
        for graph in graphs:
            replay_graph(m, graph)
        if not graphs:
            launch_unseen(m, "a graph", list(m.inputs.current))
    elif name.startswith(("TensorMap", "GraphAdd", "GraphExec", "CreateTexture")):
        note_escape(m, plain)
    elif name.startswith(("GetDriverEntryPoint", "GetProcAddress")) and plain and text_of(plain[0]):
        give(Imported(f"cpp.{text_of(plain[0])}"), 1)
    elif name.startswith("GetFunction"):
        give(m.unknown(flags=taint(Container("tuple", plain))))


def _on_stream(m: Machine, args: list[Value], operation: str, operands: list[Value]) -> None:
    saved = m.place.stream
    if (stream := stream_among(args)) is not None:
        select_stream(m, stream)
    update_in_place(m, m.view("[]", args[0]) if operation == "fill" else args[0], operation, operands)
    m.place.stream = saved


def _copy(m: Machine, args: list[Value], plain: list[Value]) -> None:
    note_escape(m, [] if plain[1].buffers else plain[1:2])
    if plain[0].buffers:
        _on_stream(m, plain, "copy", [plain[1 if plain[1].buffers or len(plain) < 7 else 2]])
    elif type(args[0]) is Variable:
        assign(m, args[0].target, m.unknown(plain[1], name="item"))
    elif type(plain[0]) is Container:
        m.apply(Member(plain[0], "append"), [m.unknown(plain[1], name="item")])
    else:
        note_escape(m, plain[1:2])


def _launch(m: Machine, name: str, args: list[Value]) -> None:
    args = [item.value if type(item) is Variable else item for item in args]
    if name == "LaunchKernelGGL" and len(args) >= 5:
        launch_kernel(m, args[0], tuple(args[1:5]), args[5:], {})
    elif name == "LaunchKernelEx" and len(args) >= 2:
        launch_kernel(m, args[1], (NONE,), args[2:], {})
    else:
        inner = [leaf.value if type(leaf) is Variable else leaf for leaf in leaves(args)]
        launch_unseen(m, next((leaf.name for leaf in inner if type(leaf) is Function), "a kernel"), inner)


def _written_by_library(values: list[Value]) -> list[Data]:
    """Which of its pointers a vendor routine writes: those that aren't inputs, or else the last."""
    memory = memory_in(values)
    return [buffer for buffer in memory if buffer.kind not in ("input", "weight")] or memory[-1:]
