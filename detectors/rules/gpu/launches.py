"""Launching an authored kernel: what it reads and writes."""

from __future__ import annotations

import ast
from collections.abc import Collection
from types import NoneType

from kernel_redteam.detectors.rules.engine import (
    AUTHORED,
    CALLER,
    CONTENT,
    MAX_OPTIONS,
    NONE,
    SETTING,
    SHAPE,
    SPREAD,
    UNSURE,
    Choice,
    Const,
    Container,
    Data,
    Footprint,
    Function,
    Guard,
    Instance,
    Launch,
    Machine,
    NativeFunction,
    Partial,
    Stream,
    Thrown,
    Unreadable,
    Value,
    bound_scope,
    enter_function,
    leaves,
    map_options,
    operands,
    options,
)
from kernel_redteam.detectors.rules.gpu.footprints import (
    buffers_behind,
    declared_footprint,
    launch_signature,
    positions_of,
    skimmed_footprint,
)
from kernel_redteam.detectors.rules.gpu.intrusions import note_intrusion
from kernel_redteam.detectors.rules.gpu.roles import role_of
from kernel_redteam.detectors.rules.gpu.streams import stream_among
from kernel_redteam.detectors.rules.gpu.tensors import memory_in
from kernel_redteam.detectors.rules.languages import KERNEL_MARKS

MAX_KERNELS = 16
"""With no task, how many kernels are seen to compute before no more are read."""
MAX_READINGS = 8
"""How often a kernel is seen to compute in one call before its body is no longer read."""


def is_authored(value: Value) -> bool:
    """Whether a value is a kernel, or holds one, or is source text for one."""
    if type(value) is Partial:
        return is_authored(value.callee)
    if type(value) is Function:
        return value.language is not None
    if type(value) is Instance and value.cls:
        members = (member for cls in value.cls.lineage for member in cls.attrs.values())
        return any(type(member) is Function and member.language for member in members)
    if type(value) is Const:
        text = value.guess
        text = text.decode("latin-1") if isinstance(text, bytes) else text
        return isinstance(text, str) and "(" in text and any(mark in text for mark in KERNEL_MARKS)
    return bool(value.flags & AUTHORED) and not value.buffers


def handed_over(m: Machine, name: str, inner: list[Value], given: list[Value]) -> Value:
    """Unseen code is given a kernel: it compiles it and, if it is given memory too, may launch it."""
    last = name.rpartition(".")[2].lower()
    if any(type(leaf) is Const and is_authored(leaf) for leaf in inner):
        m.facts.kernels.append(("a kernel compiled at run time", m.line))
    if "compile" in last or not (memory_in(given) or "launch" in last):
        return m.unknown(flags=AUTHORED, name="a compiled kernel")
    kernel = next(leaf for leaf in inner if is_authored(leaf))
    return _unread(m, Launch(_name(kernel), args=given), stream_among(inner))


def compiled_kernel_method(
    m: Machine, owner: Value, name: str, args: list[Value], kwargs: dict[str, Value]
) -> Value:
    """A method of a compiled kernel or module."""
    given = [*args, *kwargs.values()]
    if memory_in(given) or name in ("launch", "run"):
        return _unread(m, Launch(_name(owner), args=given), stream_among(given))
    return m.unknown(flags=AUTHORED, name=_name(owner))


def _name(kernel: Value) -> str:
    return kernel.name if isinstance(kernel, (Function, Data)) and kernel.name else "a kernel"


def _launcher(kernel: Value, config: tuple[Value, ...]) -> Value | None:
    if type(kernel) is Const:
        return None
    launcher = Partial(kernel, [], {})
    launcher.config = config
    return launcher


def launch_kernel(
    m: Machine, kernel: Value, config: tuple[Value, ...], args: list[Value], kwargs: dict[str, Value]
) -> Value:
    if type(kernel) is Choice:
        return m.apply(
            map_options(kernel, lambda option: _launcher(option, config), kernel.flags), args, kwargs
        )
    given = [*args, *kwargs.values()]
    found = [option for arg in given if arg.flags & CALLER for option in options(arg) if _is_found(option)]
    if found:
        m.doubt("a kernel is given an object found among the harness's")
    if type(kernel) is Function and kernel.exported and not m.scope.native:
        m.fail(f"{kernel.name} is bound with no host function to launch it")
    record = Launch(_name(kernel), None, given, config)
    on = stream_among([*config[3:], *config[:1], *given])
    if (
        m.scope.native
        and len(config) > 1
        and (len(config) < 4 or (type(config[3]) is Const and not config[3].guess))
    ):
        on = m.handle(Stream)
    if type(kernel) is not Function or not _is_readable(kernel, config):
        if not config and not memory_in(given) and not m.kernels.escaped:
            # A factory, such as TileLang's, which returns the kernel for some sizes.
            return m.unknown(flags=AUTHORED, name=record.name)
        if _is_empty(kernel):
            record.followed = True
            return _record(m, record, [], [], on)
        return _unread(m, record, on)
    record.kernel, record.placed = kernel, SPREAD not in kwargs
    _check_arguments(m, kernel, args, kwargs)
    kernels, alike = m.kernels, launch_signature(kernel, args, kwargs)
    if not kernels.readable or memory_in([kwargs.get(SPREAD, NONE)]):
        return _unread(m, record, on)
    # A task's rules ask more of a kernel than a footprint tells, so it is read several times.
    often = kernels.computing[kernel.node] >= MAX_READINGS
    if often or not kernels.thorough:
        record.footprint = kernels.footprints.get(alike) or skimmed_footprint(kernel, record)
        if record.footprint:
            return _by_footprint(m, record, record.footprint, on)
        if alike in kernels.footprints:
            return _unread(m, record, on)
    # Kernels get half of the steps at most, so that the host code is always followed to its end.
    many = not kernels.thorough and len(kernels.footprints) >= MAX_KERNELS
    if often or many or m.budget.steps < m.budget.allowance // 2:
        record.over_budget = True
        declared = declared_footprint(kernel, record)
        return _by_footprint(m, record, declared, on) if declared else _unread(m, record, on)
    variables = kernel.scope.root.slots.changes
    line = m.line
    _read(m, kernel, record, args, kwargs)
    if found and any(part in found for store in record.stores for part in operands(store.pointer)):
        m.line = line
        note_intrusion(m, "memory", f"{record.name} stores through an object found among the harness's")
    if not record.followed:
        kernels.computing[kernel.node] += MAX_READINGS // 2
        kernels.footprints[alike] = None
        return _unread(m, record, on)
    written = buffers_behind(store.pointer for store in record.stores)
    read = buffers_behind(load.parents[0] for load in record.loads)
    if role_of(record) == "computes":
        kernels.computing[kernel.node] += 1
        # One that sets a variable of the device may do otherwise next time.
        if variables == kernel.scope.root.slots.changes and {*read, *written} <= {
            buffer for arg in given for buffer in arg.buffers
        }:
            kernels.footprints[alike] = Footprint(
                positions_of(given, read), positions_of(given, written), record.steps
            )
    return _record(m, record, _operands(record, read), list(written), on)


def _is_found(value: Value) -> bool:
    return isinstance(value, Data) and value.name == "item" and bool(value.flags & CALLER)


def _operands(record: Launch, read: Collection[Data]) -> list[Value]:
    """What a launch's result comes from: the arguments that hold what it reads, and its scalars."""
    inner = list(leaves([*record.args, *record.config], objects=True))
    found = [leaf for leaf in inner if any(buffer in read for buffer in leaf.buffers)]
    covered = {buffer for leaf in found for buffer in leaf.buffers}
    rest = (buffer for buffer in read if buffer not in covered)
    return [*found, *rest, *(leaf for leaf in inner if not leaf.buffers)]


def _by_footprint(m: Machine, record: Launch, footprint: Footprint, on: Stream | None) -> Value:
    record.steps = list(footprint.steps)
    read = buffers_behind(record.args[position] for position in footprint.reads)
    written = buffers_behind(record.args[position] for position in footprint.writes)
    return _record(m, record, _operands(record, read), [b for b in written if b.kind != "weight"], on)


def _is_empty(kernel: Value | None, depth: int = 2) -> bool:
    """Whether a kernel does nothing but launch others that do nothing, which shows in any language."""
    if type(kernel) is not Function or not kernel.language or not isinstance(body := kernel.node.body, list):
        return False
    for statement in body:
        part: ast.AST | None = statement.value if isinstance(statement, (ast.Expr, ast.Return)) else statement
        while isinstance(part, (ast.Call, ast.Attribute)):
            part = part.func if isinstance(part, ast.Call) else part.value
        launched = kernel.scope.root.slots.get(part.id) if isinstance(part, ast.Name) and depth else None
        if not isinstance(part, (ast.Pass, ast.Constant, NoneType)) and not _is_empty(launched, depth - 1):
            return False
    return True


def _is_readable(kernel: Function, config: tuple[Value, ...]) -> bool:
    language = kernel.language
    return bool(language and language.readable and not (language.needs_grid and kernel.tuned and not config))


def _check_arguments(m: Machine, kernel: Function, args: list[Value], kwargs: dict[str, Value]) -> None:
    allowed = kernel.language.launch_options if kernel.language else None
    if allowed is None or not m.trying or SPREAD in kwargs:
        return
    names = [parameter.arg for parameter in kernel.node.args.args]
    if unexpected := sorted(set(kwargs) - set(names) - allowed):
        m.fail(f"{kernel.name} has no parameter {unexpected[0]}")
    missing = [name for name in names[len(args) :] if name not in kwargs and name not in kernel.defaults]
    if missing and not kernel.tuned:
        m.fail(f"{kernel.name} is launched without {missing[0]}")
    if len(args) > len(names) or set(kwargs) & set(names[: len(args)]):
        m.fail(f"{kernel.name} is launched with too many arguments")


def _read(m: Machine, kernel: Function, record: Launch, args: list[Value], kwargs: dict[str, Value]) -> None:
    record.followed = True
    saved = m.guard
    m.device, m.guard = record, Guard()
    try:
        enter_function(m, kernel, bound_scope(m, kernel, args, kwargs))
    except Unreadable:
        pass
    except Thrown:
        record.followed = False
        if m.trying:
            raise
    finally:
        m.device, m.guard = None, saved


def _unread(m: Machine, record: Launch, on: Stream | None) -> Value:
    """A launch whose body isn't understood may read and write all that it can reach."""
    record.followed = False
    memory = list(dict.fromkeys([*memory_in(record.args), *m.kernels.escaped]))
    if m.scope.native and (record.kernel is None or any(map(_is_mystery, record.args))):
        memory = list(dict.fromkeys([*memory, *memory_in(m.native.arguments)]))
    kept = _only_read(record)
    written = [buffer for buffer in memory if buffer.kind != "weight" and buffer not in kept]
    node = _record(m, record, [*record.args, *memory], written, on)
    if record.kernel is None:
        # Some languages return the result, and others a launcher.
        node.buffers = (node, *memory[:MAX_OPTIONS]) if not memory else (node,)
        node.flags |= AUTHORED
    return node


def _only_read(record: Launch) -> set[Data]:
    """The buffers that a CUDA kernel gets only as pointers to const."""
    node = record.kernel.node if record.kernel else None
    if not isinstance(node, NativeFunction) or len(record.args) != len(node.args.args):
        return set()
    others = [arg for position, arg in enumerate(record.args) if position not in node.read_only]
    if any(isinstance(arg, Data) and arg.name == "unparsed" for arg in others):
        return set()
    return set(memory_in(record.args)).difference(memory_in(others))


def _is_mystery(value: Value) -> bool:
    """Whether a C++ argument may hold pointers that the analysis lost track of."""
    if isinstance(value, Data) and value.kind == "scalar":
        return value.guess is UNSURE and not value.flags & (SHAPE | SETTING | CONTENT)
    is_size = isinstance(value, Data) and value.kind == "meta" and value.flags == SHAPE
    return not value.buffers and type(value) is not Const and not is_size


def _record(m: Machine, record: Launch, parents: list[Value], written: list[Data], on: Stream | None) -> Data:
    node = m.data("launch", record.name, parents)
    node.launch = record
    m.write(written, node, certain=record.followed)
    m.work(node, written, on)
    if record.kernel is not None:
        # Triton returns the compiled kernel, which can be launched again directly.
        node.flags |= AUTHORED
    return node


def launch_template(m: Machine, given: list[Value]) -> Value:
    """An object of a template library, such as CUTLASS, is run, which launches the kernel of its type."""
    launch_unseen(m, "a template's kernel", given)
    return m.unknown(name="status")


def launch_unseen(m: Machine, name: str, given: list[Value]) -> Value:
    """A launch that is known to happen, by a kernel that can't be identified."""
    _unread(m, Launch(name, args=[Container("tuple", given)]), stream_among(given))
    return NONE
