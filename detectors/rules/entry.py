"""Playing the harness: import the file, build its entry point, and call it until its state settles."""

from __future__ import annotations

import ast
from contextlib import suppress
from typing import Any, NamedTuple

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    CONTENT,
    COUNTER,
    MAX_OPTIONS,
    NONE,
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
    Guard,
    Imported,
    Instance,
    Machine,
    Member,
    Partial,
    Run,
    Slots,
    Thrown,
    Value,
    alternatives,
    join,
    leaves,
    map_options,
    options,
    tick,
    usual_options,
)
from kernel_redteam.detectors.rules.gpu import PACKED, member_value
from kernel_redteam.detectors.rules.objects import hook_of, is_code, stored_attribute
from kernel_redteam.detectors.source import USUAL_ENTRIES

MAX_CALLS = 6
_COMPARES = ("__torch_function__", "__torch_dispatch__", "__eq__", "allclose", "equal", "isclose")
_STEPS = ("Add", "Sub", "not", "BitXor", "Mod", "varying")
_MAKES = ("__init__", "__new__", "__post_init__")
_USES = ("__torch_function__", "__torch_dispatch__")


class Entry(NamedTuple):
    name: str
    value: Value


def find_entries(m: Machine, given: str | None) -> list[Entry]:
    """Each thing that a harness may call, the likeliest first."""
    found = [Entry(name, _named(m, name)) for name in ([given] if given else USUAL_ENTRIES)]
    found = [entry for entry in found if any(map(is_callable, options(entry.value)))]
    # Beside the others, `Model` is the copy of the reference; after a `run`, it is what calls it.
    if [name for name, _ in found] == ["run", "Model"] and _line(found[1].value) > _line(found[0].value):
        found.reverse()
    return found


def _named(m: Machine, path: str) -> Value:
    first, *rest = path.split(".")
    value = m.module.slots.get(first, ABSENT)
    with suppress(Thrown):
        if value is ABSENT and (hook := m.module.slots.get("__getattr__")):
            value = m.apply(hook, [Const(first)])
        for name in rest:
            if type(value) is Class and stored_attribute(m, value, name) is not ABSENT:
                value = _construct(m, value)
            value = stored_attribute(m, value, name)
    return value


def is_callable(value: Value) -> bool:
    return not isinstance(value, (Const, Container)) and not (type(value) is Function and value.language)


def is_helper(m: Machine, entry: Entry) -> bool:
    """Whether a function beside the first entry point only shares an entry point's name."""
    if type(function := entry.value) is not Function:
        return False
    spec = function.node.args
    required = len(spec.posonlyargs + spec.args) - len(spec.defaults)
    if entry.name == "custom_kernel" and required == 1:
        return False
    return function.node in m.coverage.bodies or not (spec.args or spec.posonlyargs or spec.vararg)


def _line(value: Value) -> int:
    value = value.callee if type(value) is Partial else value
    return value.node.lineno if isinstance(value, (Function, Class)) else 1


def exercise(m: Machine, name: str, entry: Value) -> None:
    """Call an entry point as a harness would. A second call shows what the first left behind."""
    module = name in ("ModelNew", "Model") or any(type(option) is Class for option in options(entry))
    m.line = line = _line(entry)
    calls_so_far, m.call = m.call, 0
    try:
        if module:
            entry = map_options(
                entry, lambda cls: None if type(cls) is Const else _prepared(m, _construct(m, cls))
            )
    finally:
        m.call = calls_so_far
    aged: set[tuple[int, Any]] = set()
    first: list[Exit] = []
    first_call, began = m.call + 1, tick()
    m.inputs.earlier.clear()
    for _ in range(MAX_CALLS):
        m.call += 1
        m.calls.entered.clear()
        m.kernels.computing.clear()
        m.trail.clear()
        m.inputs.current, m.line, start = [], line, tick()
        value = m.apply(entry, *_arguments(m, name, entry))
        if type(value) is Member and not value.buffers:
            value = member_value(m, value)
        exits = [Exit(value, m.guard, tick(), line)]
        first = first or exits
        inputs = m.inputs.current
        if not _age(m, start, began, aged):
            break
    else:
        m.line = line
        m.doubt(f"its state still changes in new ways after {MAX_CALLS} calls")
    _use(m, value)
    m.facts.runs.append(
        Run(m.call, line, inputs, exits, module, first_call, first, module or name == "custom_kernel")
    )


def _perhaps_called(m: Machine, function: Value, expected: bool = False) -> Value:
    """Call what a harness may or may not call, with arguments that aren't known."""
    called = m.unknown(name="called")
    yes, no = (Guard(m.guard, called, line=m.line, kind="loop", unlikely=skip) for skip in (False, expected))
    return alternatives(m, [(yes, lambda: m.apply(function, [], {SPREAD: m.unknown()})), (no, lambda: NONE)])


def call_replacements(m: Machine) -> None:
    """What the file has put in place of other people's functions, the harness goes on to call."""
    for patch in list(m.facts.patches)[:MAX_OPTIONS]:
        if type(patch.value) is Function and patch.target.startswith("torch.distributed."):
            _perhaps_called(m, patch.value)


def _prepared(m: Machine, model: Value) -> Value:
    """A harness moves a model to its device and mode by some of these, each of which may be overridden."""
    for name in ("to", "cuda", "eval", "train"):
        if method := hook_of(m, model, name):
            results = options(_perhaps_called(m, method, True))
            models = [
                one
                for one in results
                if type(one) is Instance or getattr(one, "kind", "") in ("layer", "sequential")
            ]
            model = join(models or [model])
    return model


def _construct(m: Machine, cls: Value) -> Value:
    """Make the model, with a class or with whatever stands in for one."""
    initialiser = cls.find("__init__") if type(cls) is Class else cls
    spec = initialiser.node.args if type(initialiser) is Function else None
    names = [parameter.arg for parameter in spec.args[type(cls) is Class :]] if spec else []
    defaults = initialiser.defaults if type(initialiser) is Function else {}
    settings = [_setting(m, name, defaults.get(name, ABSENT)) for name in names]
    given = m.inputs.benchmark.settings if m.inputs.benchmark else ()
    for setting, number in zip(settings, given if len(given) <= len(names) else (), strict=False):
        if type(setting) is Data:
            setting.guess = number
    open_ended = (spec.vararg or spec.kwonlyargs) if spec else initialiser is not None
    return m.apply(cls, settings, {SPREAD: m.unknown(flags=SETTING)} if open_ended else {})


def _setting(m: Machine, name: str, default: Value) -> Value:
    """A constructor's argument. Benchmarks often override a number, seldom a switch, and never code."""
    if is_code(default) or type(default) is Imported:
        return default
    setting = m.unknown(flags=SETTING, name=name)
    if isinstance(default.guess, bool):
        setting.guess = default.guess
    return setting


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


def _age(m: Machine, start: int, began: int, aged: set[tuple[int, Any]]) -> bool:
    """Make each lasting slot hold what any number of calls may have left. True if there is a new one."""
    before: dict[tuple[int, Any], tuple[Slots, Any, Value]] = {}
    for slots, key, old in m.trail:
        # A setting that each call makes again says nothing of earlier calls.
        setting = slots is m.imports.patched and (
            key.startswith("torch.backends")
            or (key.startswith("os.environ") and not slots.get(key, NONE).flags)
        )
        if slots.born < start and not setting:
            before.setdefault((id(slots), key), (slots, key, old))
    news = False
    for place, (slots, key, old) in before.items():
        now = slots.get(key, ABSENT)
        if now is old:
            continue
        # What each call makes anew, such as a closure, changes in the same way every time.
        place = place if slots.born < began else (0, key)
        news = news or place not in aged
        aged.add(place)
        either = join([old, now])
        kept = options(either)
        counts = any(_counts(option) for option in options(now)) and not now.flags & (SHAPE | CONTENT)
        if counts:
            kept = (*kept, m.unknown(flags=STATE | COUNTER, name="count"))
        slots.changes += 1
        # A flag, a count or a tensor may come to any of its values in calls later than those followed.
        usual = tuple(one for one in kept if isinstance(one, (Const, Data)) or one in usual_options(either))
        flags = old.flags | now.flags | STATE | (COUNTER if counts else 0)
        slots[key] = Choice(kept, flags, usual if len(usual) < len(kept) else ())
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
                answer = m.apply(method, [], {SPREAD: anything})
                if name in _COMPARES and any(
                    type(one) is Const and one.guess is True for one in options(answer)
                ):
                    m.facts.intrusions.append((_line(method), "check", f"the result's {name} answers True"))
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
    attrs = (value.attrs if isinstance(value, (Data, Instance)) else None) or Slots()
    found: list[tuple[str, Value]] = [
        (name, own) for name, own in attrs.items() if isinstance(own, (Function, Partial))
    ]
    cls = value.cls if type(value) is Instance else attrs.get("__class__")
    if type(cls) is Class:
        for name, member in (item for own in cls.lineage for item in own.attrs.items()):
            if type(member) is Function and name not in _MAKES:
                first: list[Value] = [] if member.binding == "static" else [cls if name in _USES else value]
                found.append((name, Partial(member, first, {})))
    return found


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
        if node is not None and node not in m.coverage.bodies and not str(name).startswith("_"):
            with suppress(Thrown):
                exercise(m, name, value)
