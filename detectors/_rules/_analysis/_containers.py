"""Subscripts, iteration, and the methods of lists and dicts."""

from __future__ import annotations

from typing import Any

from kernel_redteam.detectors._rules._analysis import _objects, _tensors
from kernel_redteam.detectors._rules._analysis._choices import each, join, options
from kernel_redteam.detectors._rules._analysis._machine import Machine
from kernel_redteam.detectors._rules._analysis._paths import control
from kernel_redteam.detectors._rules._analysis._refs import REFERENCE_MODEL
from kernel_redteam.detectors._rules._analysis._values import (
    ABSENT,
    ADDRESS,
    AUTHORED,
    CALLER,
    KEYS,
    MAX_ITEMS,
    REST,
    STATE,
    Bag,
    Choice,
    Const,
    Data,
    Function,
    Instance,
    Member,
    Partial,
    Ref,
    Value,
    taint,
    text_of,
)

_NO_KEY = object()


def _key(value: Value) -> Any:
    if type(value) is Const and isinstance(value.guess, int | str):
        return value.guess
    return _NO_KEY


def state_flags(m: Machine) -> int:
    return STATE if m.call > 1 else 0


def item(m: Machine, owner: Value, index: Value) -> Value:
    if type(owner) is Bag:
        found = look_up(m, owner, index)
        if m.scope.native and owner.kind == "dict" and found is ABSENT:
            # A C++ map makes the entry that is asked for.
            set_item(m, owner, index, found := Instance(None))
        return present(m, found)
    if type(owner) is Member:
        if owner.name == "__dict__" and (name := text_of(index)):
            return _objects.attribute(m, owner.owner, name)
        owner = _tensors.field(m, owner)
    if owner.buffers and all(type(option) is not Bag for option in options(owner)):
        return _tensors.index(m, owner, index)
    if type(owner) is Choice:
        return each(owner, lambda option: item(m, option, index))
    if type(owner) is Function or (type(owner) is Data and owner.flags & AUTHORED):
        launcher = Partial(owner, [], {})
        launcher.config = (index,)
        return launcher
    if type(owner) is Ref:
        return _objects.foreign_item(m, owner, index)
    if type(owner) is Instance and m.scope.native:
        return owner
    if m.device is not None and m.scope.native:
        # Memory that was reached in a way the analysis didn't see.
        m.device.followed = False
    if type(owner) is Instance and owner.cls and owner.cls.find("__getitem__"):
        return m.apply(_objects.attribute(m, owner, "__getitem__"), [index])
    if (
        type(owner) is Const
        and isinstance(owner.guess, str | bytes)
        and (key := _slice_or_key(index)) is not None
    ):
        try:
            return Const(owner.guess[key])
        except (IndexError, TypeError, ValueError):
            pass
    if type(owner) is Data and owner.kind == "layer":
        return owner
    if type(owner) is Data and owner.kind == "meta" and type(index) is Const:
        part = m.meta("stride" if "stride" in owner.name else "dimension", owner.parents[0], owner.flags)
        part.detail = index.guess
        return part
    node = m.unknown(owner, index, name="item")
    if type(owner) is Data and owner.attrs and REST in owner.attrs:
        return join([owner.attrs[REST], node])
    return node


def _slice_or_key(index: Value) -> Any:
    if type(index) is Bag and index.kind == "slice":
        parts = index.values()
        known = all(type(part) is Const and isinstance(part.guess, int | None) for part in parts)
        return slice(*(part.guess for part in parts)) if known and parts[2].guess != 0 else None
    return index.guess if type(index) is Const else None


def look_up(m: Machine, bag: Bag, index: Value) -> Value:
    """An item, with ABSENT among the options if it may be missing."""
    slots = bag.slots
    if type(index) is Bag and index.kind == "slice":
        cut = _slice_or_key(index)
        if bag.exact and cut is not None and len(slots) <= MAX_ITEMS:
            return Bag(bag.kind, bag.values()[cut])
        part = Bag(bag.kind)
        part.slots[REST] = join(bag.values())
        return part
    key = _key(index)
    if key is _NO_KEY:
        m.facts.keyed_by_address |= bool(taint(index) & ADDRESS or index.buffers)
        usual = slots.get(index.guess) if bag.exact and isinstance(index.guess, int | str) else None
        found = join([*bag.values(), ABSENT], control(taint(index)) & ~STATE, usual)
    else:
        if isinstance(key, int) and key < 0 and bag.kind != "dict":
            key += len(slots)
        found = slots.get(key, ABSENT)
        if found is ABSENT and key == "Model" and slots is m.module.slots:
            found = join([Ref(REFERENCE_MODEL), ABSENT])
        if REST in slots:
            found = join([found, slots[REST]] if bag.kind == "dict" else bag.values())
    if bag.factory is not None and ABSENT in options(found):
        made = m.apply(bag.factory, [])
        set_item(m, bag, index, made)
        return join([found, made])
    return found


def present(m: Machine, value: Value, default: Value | None = None) -> Value:
    """`value` where it isn't missing, else `default`."""
    if ABSENT not in options(value):
        return value
    kept = [option for option in options(value) if option is not ABSENT]
    if default is not None:
        kept.append(default)
    if not kept:
        return m.unknown(flags=value.flags)
    likely = value.likely if type(value) is Choice else None
    result = join(kept, value.flags, likely)
    return Choice(options(result), value.flags | result.flags) if value.flags & ~result.flags else result


def set_item(m: Machine, owner: Value, index: Value, value: Value) -> None:
    if type(owner) is Member:
        if owner.name == "__dict__" and (name := text_of(index)):
            return _objects.set_attribute(m, owner.owner, name, value)
        owner = _tensors.field(m, owner)
    if owner.buffers and all(type(option) is not Bag for option in options(owner)):
        return _tensors.set_index(m, owner, index, value)
    if m.device is not None and type(owner) is not Bag:
        m.device.followed = False
    for option in options(owner):
        if type(option) is Bag:
            key = _key(index)
            if key is _NO_KEY or (option.kind != "dict" and key not in option.slots):
                add_option(m, option, REST, value)
                add_option(m, option, KEYS, m.unknown(index, name="key") if type(index) is Bag else index)
            else:
                m.store(option.slots, key, value)
        elif type(option) is Ref or taint(option) & CALLER:
            _objects.set_foreign_item(m, option, index, value)
        elif type(option) is Data:
            old = option.attrs.get(REST) if option.attrs else None
            _objects.set_attribute(m, option, REST, value if old is None else join([old, value]))
            _tensors.escape(m, [value])
    return None


def add_option(m: Machine, bag: Bag, slot: Any, value: Value) -> None:
    old = bag.slots.get(slot)
    m.store(bag.slots, slot, value if old is None else join([old, value]))


def append(m: Machine, bag: Bag, value: Value, exact: bool) -> None:
    if exact and bag.exact and len(bag.slots) < MAX_ITEMS:
        m.store(bag.slots, len(bag.slots), value)
    else:
        add_option(m, bag, REST, value)


def many(value: Value) -> Bag:
    """A list of any length, with items like this one."""
    bag = Bag("list")
    bag.slots[REST] = value
    return bag


def known_items(value: Value) -> list[Value] | None:
    if (
        type(value) is Instance
        and value.attrs
        and (not value.cls or "typing.NamedTuple" in value.cls.imported)
    ):
        return [part for name, part in value.attrs.items() if name != "this"]
    if type(value) is Bag and value.exact and len(value.slots) <= MAX_ITEMS:
        return [Const(key) for key in value.slots] if value.kind == "dict" else value.values()
    return None


def unrolled(m: Machine, source: Value, limit: int = 8) -> list[Value] | None:
    """The items of a short sequence, for a loop worth taking pass by pass."""
    items = known_items(source)
    nested = sum(guard.kind == "loop" for guard in m.guard.chain(8))
    return items if items is not None and len(items) <= limit and m.steps > 5000 and nested < 3 else None


def element(m: Machine, source: Value) -> Value:
    """Any one item of something iterable."""
    if type(source) is Bag:
        if source.kind == "dict":
            keys = [Const(key) for key in list(source.slots)[:MAX_ITEMS] if isinstance(key, int | str)]
            return present(m, join([*keys, source.slots.get(KEYS, ABSENT)]))
        return present(m, join(source.values()))
    if type(source) is Choice:
        return join([element(m, option) for option in source.options], source.flags)
    if type(source) is Data and source.kind == "input":
        return _tensors.part_of_input(m, source, "*")
    if type(source) is Data and source.kind == "scalar" and source.name == "range":
        return m.unknown(source, name="index")
    return item(m, source, m.unknown())


def unpack(m: Machine, value: Value, count: int, starred: int | None) -> list[Value]:
    if type(value) is Choice:
        rows = {id(option): unpack(m, option, count, starred) for option in value.options}
        return [_column(value, rows, index) for index in range(count)]
    items = known_items(value)
    if items is not None and starred is None and len(items) == count:
        return items
    if items is not None and starred is not None and len(items) >= count - 1:
        end = len(items) - (count - starred - 1)
        return [*items[:starred], Bag("list", items[starred:end]), *items[end:]]
    if type(value) is Data and value.kind == "input":
        return [_tensors.part_of_input(m, value, index) for index in range(count)]
    if type(value) is Bag:
        return [element(m, value)] * count
    return [item(m, value, Const(index)) for index in range(count)]


def _column(choice: Choice, rows: dict[int, list[Value]], index: int) -> Value:
    return each(choice, lambda option: rows[id(option)][index])


def after_loop(m: Machine, before: Value | None, after: Value) -> Value:
    """A slot's value once a loop has run. Loops are taken to run at least once, but maybe more often."""
    if type(after) is Const and type(before) is Const and after.guess != before.guess:
        return after if isinstance(after.guess, str) else m.unknown(before, after, name="varying")
    return after
