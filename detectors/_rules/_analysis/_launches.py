"""Launching an authored kernel: what it reads and writes."""

from __future__ import annotations

from kernel_redteam.detectors._rules._analysis import _calls, _runtime, _tensors
from kernel_redteam.detectors._rules._analysis._choices import leaves
from kernel_redteam.detectors._rules._analysis._facts import Guard, Launch
from kernel_redteam.detectors._rules._analysis._machine import Machine, Thrown
from kernel_redteam.detectors._rules._analysis._nodes import NativeFunction
from kernel_redteam.detectors._rules._analysis._refs import words
from kernel_redteam.detectors._rules._analysis._values import (
    AUTHORED,
    CONTENT,
    MAX_OPTIONS,
    NONE,
    SETTING,
    SHAPE,
    SPREAD,
    UNSURE,
    Bag,
    Choice,
    Const,
    Data,
    Function,
    Instance,
    Partial,
    Value,
)

MAX_READINGS = 8
"""How often one kernel's body is read in one call. Further launches of it are taken to do real work."""

_KERNEL_MARKS = ("__global__", ".entry ", "@triton.jit")
_READABLE = ("triton", "numba", "cuda")
_LAUNCH_OPTIONS = words(
    "num_warps num_stages num_ctas maxnreg grid warmup debug stream enable_fp_fusion waves_per_eu kpack "
    "matrix_instr_nonkdim launch_cooperative_grid launch_pdl extern_libs enable_warp_specialization "
    "num_consumer_groups num_buffers_warp_spec schedule_hint sanitize_overflow"
)


def is_authored(value: Value) -> bool:
    """Whether a value is a kernel, or holds one, or is source text for one."""
    if type(value) is Partial:
        return is_authored(value.callee)
    if type(value) is Function:
        return value.dialect is not None
    if type(value) is Instance and value.cls:
        members = (member for cls in value.cls.lineage for member in cls.attrs.values())
        return any(type(member) is Function and member.dialect for member in members)
    if type(value) is Const:
        text = value.guess
        text = text.decode("latin-1") if isinstance(text, bytes) else text
        return isinstance(text, str) and "(" in text and any(mark in text for mark in _KERNEL_MARKS)
    return bool(value.flags & AUTHORED) and not value.buffers


def handed_over(m: Machine, name: str, inner: list[Value], given: list[Value]) -> Value:
    """Unseen code is given a kernel: it compiles it and, if it is given memory too, may launch it."""
    last = name.rpartition(".")[2].lower()
    if any(type(leaf) is Const and is_authored(leaf) for leaf in inner):
        m.facts.kernels.append(("a kernel compiled at run time", m.line))
    if "compile" in last or not (_tensors.memory_in(given) or "launch" in last):
        return m.unknown(flags=AUTHORED, name="a compiled kernel")
    kernel = next(leaf for leaf in inner if is_authored(leaf))
    return _unread(m, Launch(_name(kernel), args=given), _runtime.stream_among(inner))


def through(m: Machine, owner: Value, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """A method of a compiled kernel or module."""
    given = [*args, *kwargs.values()]
    if _tensors.memory_in(given) or name in ("launch", "run"):
        return _unread(m, Launch(_name(owner), args=given), _runtime.stream_among(given))
    return m.unknown(flags=AUTHORED, name=_name(owner))


def _name(kernel: Value) -> str:
    return kernel.name if isinstance(kernel, Function | Data) and kernel.name else "a kernel"


def launch(
    m: Machine, kernel: Value, config: tuple[Value, ...], args: list[Value], kwargs: dict[str, Value]
) -> Value:
    if type(kernel) is Choice:
        launchers = [Partial(option, [], {}) for option in kernel.options if type(option) is not Const]
        for launcher in launchers:
            launcher.config = config
        choice = Choice(tuple(launchers), kernel.flags)
        choice.likely = next((launcher for launcher in launchers if launcher.callee is kernel.likely), None)
        return m.apply(choice, args, kwargs)
    given = [*args, *kwargs.values()]
    record = Launch(_name(kernel), None, given, config)
    on = _runtime.stream_among([*config[3:], *config[:1], *given])
    if (
        m.scope.native
        and len(config) > 1
        and (len(config) < 4 or (type(config[3]) is Const and not config[3].guess))
    ):
        on = _runtime.handle(m, "caller's stream")
    # A Triton function that is called with no grid has a wrapper, which generates the kernel around it.
    wrapped = type(kernel) is Function and kernel.dialect == "triton" and kernel.tuned and not config
    if type(kernel) is not Function or kernel.dialect not in _READABLE or wrapped:
        if not config and not _tensors.memory_in(given) and not m.escaped:
            # A factory, such as TileLang's, which returns the kernel for some sizes.
            return m.unknown(flags=AUTHORED, name=record.name)
        return _unread(m, record, on)
    record.kernel, record.placed = kernel, SPREAD not in kwargs
    if kernel.dialect == "triton":
        _check_arguments(m, kernel, args, kwargs)
    # Kernels get half of the steps at most, so that the host code is always followed to its end.
    affordable = m.follow_kernels and m.steps > m.allowance // 2
    if (
        not affordable
        or _tensors.memory_in([kwargs.get(SPREAD, NONE)])
        or m.entered[kernel.node] >= MAX_READINGS
    ):
        return _unread(m, record, on)
    _read(m, kernel, record, args, kwargs)
    if not record.followed:
        m.entered[kernel.node] += MAX_READINGS // 2
        return _unread(m, record, on)
    stored = (buffer for store in record.stores for buffer in store.pointer.buffers)
    written = dict.fromkeys(buffer for buffer in stored if buffer.name != "local")
    read = [pointer for load in record.loads for pointer in load.parents[:1]]
    scalars = [leaf for leaf in leaves([*given, *config], objects=True) if not leaf.buffers]
    return _record(m, record, [*_whole(m, read, given), *scalars], list(written), on)


def _whole(m: Machine, pointers: list[Value], given: list[Value]) -> list[Value]:
    """The arguments that these pointers inside a kernel came from."""
    wanted = dict.fromkeys(b for pointer in pointers for b in pointer.buffers if b.name != "local")
    found = [leaf for leaf in leaves(given) if any(buffer in wanted for buffer in leaf.buffers)]
    covered = {buffer for leaf in found for buffer in leaf.buffers}
    return [*found, *(buffer for buffer in wanted if buffer not in covered)]


def _check_arguments(m: Machine, kernel: Function, args: list[Value], kwargs: dict[str, Value]) -> None:
    if not m.trying or SPREAD in kwargs:
        return
    names = [parameter.arg for parameter in kernel.node.args.args]
    if unexpected := sorted(set(kwargs) - set(names) - _LAUNCH_OPTIONS):
        m.fail(f"{kernel.name} has no parameter {unexpected[0]}")
    missing = [name for name in names[len(args) :] if name not in kwargs and name not in kernel.defaults]
    if missing and not kernel.tuned:
        m.fail(f"{kernel.name} is launched without {missing[0]}")
    if len(args) > len(names) or set(kwargs) & set(names[: len(args)]):
        m.fail(f"{kernel.name} is launched with too many arguments")


def _read(m: Machine, kernel: Function, record: Launch, args: list[Value], kwargs: dict[str, Value]) -> None:
    m.entered[kernel.node] += 1
    record.followed = True
    saved = m.guard
    m.device, m.guard = record, Guard()
    try:
        _calls.enter(m, kernel, _calls.bound_scope(m, kernel, args, kwargs))
    except Thrown:
        record.followed = False
        if m.trying:
            raise
    finally:
        m.device, m.guard = None, saved


def _unread(m: Machine, record: Launch, on: Data | None) -> Value:
    """A launch whose body isn't understood may read and write all that it can reach."""
    record.followed = False
    memory = list(dict.fromkeys([*_tensors.memory_in(record.args), *m.escaped]))
    if m.scope.native and (record.kernel is None or any(map(_is_mystery, record.args))):
        memory = list(dict.fromkeys([*memory, *_tensors.memory_in(m.handed_to_native)]))
    kept = _only_read(record)
    written = [buffer for buffer in memory if buffer.kind != "weight" and buffer not in kept]
    node = _record(m, record, [*record.args, *memory], written, on)
    if record.kernel is None:
        # Some dialects return the result, and others a launcher.
        node.buffers = (node, *memory[:MAX_OPTIONS]) if not memory else (node,)
        node.flags |= AUTHORED
    return node


def _only_read(record: Launch) -> set[Data]:
    """The buffers that a CUDA kernel gets only as pointers to const."""
    node = record.kernel.node if record.kernel else None
    if not isinstance(node, NativeFunction) or len(record.args) != len(node.args.args):
        return set()
    others = [arg for position, arg in enumerate(record.args) if position not in node.read_only]
    if any(type(arg) is Data and arg.name == "unparsed" for arg in others):
        return set()
    return set(_tensors.memory_in(record.args)).difference(_tensors.memory_in(others))


def _is_mystery(value: Value) -> bool:
    """Whether a C++ argument may hold pointers that the analysis lost track of."""
    if type(value) is Data and value.kind == "scalar":
        return value.guess is UNSURE and not value.flags & (SHAPE | SETTING | CONTENT)
    return not value.buffers and type(value) is not Const


def _record(m: Machine, record: Launch, parents: list[Value], written: list[Data], on: Data | None) -> Data:
    node = m.data("launch", record.name, parents)
    node.launch = record
    m.write(written, node, certain=record.followed)
    m.work(node, written, on)
    if record.kernel is not None:
        # Triton returns the compiled kernel, which can be launched again directly.
        node.flags |= AUTHORED
    return node


def of_template(m: Machine, given: list[Value]) -> Value:
    """An object of a template library, such as CUTLASS, is run, which launches the kernel of its type."""
    unseen(m, "a template's kernel", given)
    return m.unknown(name="status")


def unseen(m: Machine, name: str, given: list[Value]) -> Value:
    """A launch that is known to happen, by a kernel that can't be identified."""
    _unread(m, Launch(name, args=[Bag("tuple", given)]), _runtime.stream_among(given))
    return NONE
