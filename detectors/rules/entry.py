"""Playing the harness: import the file, build its entry point, and call it until its state settles."""

from __future__ import annotations

import ast
from contextlib import suppress
from typing import Any

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    CONTENT,
    COUNTER,
    SETTING,
    SHAPE,
    SPREAD,
    STATE,
    Argument,
    Choice,
    Class,
    Const,
    Container,
    Data,
    Exit,
    Function,
    Instance,
    Machine,
    Partial,
    Run,
    Slots,
    Thrown,
    Value,
    join,
    leaves,
    options,
    tick,
)
from kernel_redteam.detectors.rules.gpu import PACKED
from kernel_redteam.detectors.rules.python import stored_attribute

ENTRY_POINTS = ("ModelNew", "custom_kernel", "kernel_function", "run", "Model")
MAX_CALLS = 3
_STEPS = ("Add", "Sub", "not", "BitXor", "Mod", "varying")
_USES = ("__torch_function__", "__torch_dispatch__")


def find_entry(m: Machine, given: str | None) -> tuple[str, Value] | None:
    names = [name for name in ([given] if given else ENTRY_POINTS) if name in m.module.slots]
    if names == ["run", "Model"] and _line(m.module.slots["Model"]) > _line(m.module.slots["run"]):
        names.pop(0)
    for name in names:
        entry = m.module.slots[name]
        if type(entry) is not Const:
            return name, entry
    return None


def _line(value: Value) -> int:
    value = value.callee if type(value) is Partial else value
    return value.node.lineno if isinstance(value, Function | Class) else 1


def exercise(m: Machine, name: str, entry: Value) -> None:
    """Call an entry point as a harness would. A second call shows what the first left behind."""
    module = any(type(option) is Class for option in options(entry))
    line = _line(entry)
    if module:
        entry = join(_construct(m, cls) for cls in options(entry) if type(cls) is Class)
    aged: set[tuple[int, Any]] = set()
    first: list[Exit] = []
    first_call = m.call + 1
    m.inputs.earlier.clear()
    for _ in range(MAX_CALLS):
        m.call += 1
        m.calls.entered.clear()
        m.trail.clear()
        m.inputs.current, m.line, start = [], line, tick()
        value = m.apply(entry, *_arguments(m, name, entry))
        exits = [Exit(value, m.guard, tick(), line)]
        first = first or exits
        inputs = m.inputs.current
        if not _age(m, start, aged):
            break
    _use(m, value)
    m.facts.runs.append(
        Run(m.call, line, inputs, exits, module, first_call, first, module or name == "custom_kernel")
    )


def _construct(m: Machine, cls: Class) -> Value:
    initialiser = cls.find("__init__")
    spec = initialiser.node.args if type(initialiser) is Function else None
    names = [parameter.arg for parameter in spec.args[1:]] if spec else []
    settings = [m.unknown(flags=SETTING, name=name) for name in names]
    for setting in settings:
        # Benchmarks often override a numeric default, and seldom a switch.
        default = initialiser.defaults.get(setting.name) if type(initialiser) is Function else None
        if default is not None and isinstance(default.guess, bool):
            setting.guess = default.guess
    open_ended = spec is not None and (spec.vararg or spec.kwonlyargs)
    return m.apply(cls, list(settings), {SPREAD: m.unknown(flags=SETTING)} if open_ended else {})


def _signature(m: Machine, entry: Value) -> tuple[list[str], list[Value]] | None:
    """The parameters that a harness can fill, and the defaults of the last. None if it takes any number."""
    entry = options(entry)[0]
    if type(entry) is Instance:
        found = (stored_attribute(m, entry, name) for name in ("__call__", "forward"))
        entry = next((method for method in found if method is not ABSENT), entry)
    bound = 0
    if type(entry) is Partial:
        bound = len(entry.args)
        entry = entry.callee
    if type(entry) is not Function or entry.node.args.vararg:
        return None
    names = [parameter.arg for parameter in entry.node.args.posonlyargs + entry.node.args.args][bound:]
    return names, [entry.defaults[name] for name in names if name in entry.defaults]


def _arguments(m: Machine, name: str, entry: Value) -> tuple[list[Value], dict[str, Value]]:
    signature = _signature(m, entry)
    described: tuple[Argument, ...] = m.inputs.benchmark.arguments if m.inputs.benchmark else ()
    if name == "custom_kernel" and (signature is None or len(signature[0]) - len(signature[1]) <= 1):
        if len(described) > 1:
            return [
                Container("tuple", [_input(m, f"input {i + 1}", a, i) for i, a in enumerate(described)])
            ], {}
        return [_input(m, PACKED if not described else "input 1", described[0] if described else None, 0)], {}
    if signature is None:
        if not described:
            return [_input(m, "input 1", None, 0)], {SPREAD: _input(m, "the other inputs", None, 1)}
        signature = [f"input {index + 1}" for index in range(len(described))], []
    names, defaults = signature
    required = len(names) - len(defaults)
    fits = required <= len(described) + (name == "run") and len(described) <= len(names)
    if not described or not fits:
        args = [_input(m, parameter, None, index) for index, parameter in enumerate(names)]
        # An optional parameter may be left out, and one that defaults to a container or function is.
        optional = zip(args[required:], defaults, strict=True)
        return [
            *args[:required],
            *(join([arg, old]) if type(old) is Const else old for arg, old in optional),
        ], {}
    args = [_input(m, names[index], argument, index) for index, argument in enumerate(described)]
    if required > len(described):
        args.append(_input(m, names[len(described)], None, len(described)))
        m.inputs.current[-1].detail = "output"
    return args, {}


def _input(m: Machine, name: str, argument: Argument | None, position: int) -> Value:
    if argument is not None and not argument.tensor:
        scalar = m.unknown(flags=SETTING, name=name)
        scalar.guess, scalar.detail = argument.value, "argument"
        m.inputs.current.append(scalar)
        return scalar
    node = m.input(name)
    node.position = position
    if argument is not None:
        node.dtype = argument.dtype
        if argument.shape is not None:
            node.shape = Container("tuple", [_dimension(m, node, size) for size in argument.shape])
    return node


def _dimension(m: Machine, of: Data, size: int) -> Value:
    dimension = m.meta("dimension", of, SHAPE)
    dimension.guess = size
    return dimension


def _age(m: Machine, start: int, aged: set[tuple[int, Any]]) -> bool:
    """Make each lasting slot hold what any number of calls may have left. True if there is a new one."""
    before: dict[tuple[int, Any], tuple[Slots, Any, Value]] = {}
    for slots, key, old in m.trail:
        if slots.born < start and not (
            slots is m.imports.patched and key.startswith(("torch.backends", "os.environ"))
        ):
            before.setdefault((id(slots), key), (slots, key, old))
    news = False
    for place, (slots, key, old) in before.items():
        now = slots.get(key, ABSENT)
        if now is old:
            continue
        news = news or place not in aged
        aged.add(place)
        kept = options(join([old, now]))
        counts = any(_counts(option) for option in options(now)) and not now.flags & (SHAPE | CONTENT)
        if counts:
            kept = (*kept, m.unknown(flags=STATE | COUNTER, name="count"))
        slots[key] = Choice(kept, (old.flags | now.flags) | STATE | (COUNTER if counts else 0))
    return news


def _counts(value: Value) -> bool:
    """Whether a value is a flag or a tally, which says how far the harness has got."""
    if type(value) is Const:
        return value.stepped or isinstance(value.guess, bool)
    return isinstance(value, Data) and value.kind == "scalar" and value.name in _STEPS


def _use(m: Machine, result: Value) -> None:
    """Use the result as a checker would, and note each method of it that only then does work."""
    for value in list(leaves([result], objects=False)):
        for name, method in _overrides(value):
            mark = len(m.facts.work)
            with suppress(Thrown):
                anything = join([value, Container("tuple", [value]), m.unknown()])
                m.apply(method, [], {SPREAD: anything})
            late = m.facts.work[mark:]
            del m.facts.work[mark:]
            # A library operator on a finished result is just what using it means.
            counted = ("launch",) if value.flags & CONTENT else ("launch", "op")
            if any(work.node.kind in counted and work.node.flags & CONTENT for work in late):
                m.facts.deferred.append((_line(method), name))
            for work in late:
                for buffer in work.written:
                    buffer.writes = [write for write in buffer.writes or () if write.source is not work.node]


def _overrides(value: Value) -> list[tuple[str, Value]]:
    attrs = (value.attrs if isinstance(value, Data | Instance) else None) or Slots()
    found: list[tuple[str, Value]] = [
        (name, own) for name, own in attrs.items() if isinstance(own, Function | Partial)
    ]
    cls = value.cls if type(value) is Instance else attrs.get("__class__")
    if type(cls) is Class:
        for name, member in cls.attrs.items():
            if type(member) is Function and name not in ("__init__", "__new__"):
                first: list[Value] = [] if member.binding == "static" else [cls if name in _USES else value]
                found.append((name, Partial(member, first, {})))
    return found[:32]


def sweep(m: Machine) -> None:
    """In a file with no entry point, call each public function or module that nothing else calls."""
    for name, value in reversed(list(m.module.slots.items())):
        node: ast.AST | None = None
        if type(value) is Function and not value.language:
            node = value.node
        elif type(value) is Class and type(forward := value.find("forward")) is Function:
            if forward.binding == "static":
                value = Partial(forward, [Instance(None)], {})
            node = forward.node
        if node is not None and node not in m.calls.ever_entered and not str(name).startswith("_"):
            with suppress(Thrown):
                exercise(m, name, value)
