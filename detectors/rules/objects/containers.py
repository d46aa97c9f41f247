"""Subscripts, iteration, and the methods of lists and dicts."""

from __future__ import annotations

import copy
from types import NoneType
from typing import Any

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    ADDRESS,
    AUTHORED,
    BASE,
    CALLER,
    CONTENT,
    KEYS,
    MAX_ITEMS,
    MAX_OPTIONS,
    REFERENCE_MODEL,
    REST,
    SHAPE,
    STATE,
    Choice,
    Class,
    Const,
    Container,
    Data,
    Function,
    Imported,
    Instance,
    Machine,
    Member,
    Partial,
    Value,
    control_flags,
    each_option,
    join,
    map_options,
    options,
    replace_absent,
    taint,
    text_of,
    usual_options,
)
from kernel_redteam.detectors.rules.gpu import (
    assign_to_index,
    index_tensor,
    member_value,
    note_escape,
    origin_of,
    part_of_input,
)
from kernel_redteam.detectors.rules.objects.assignment import (
    is_code,
    set_attribute,
    set_foreign_item,
    stored_through,
)
from kernel_redteam.detectors.rules.objects.attributes import UNNAMED, foreign_item, get_attribute, hook_of

_NO_KEY = object()


def _key(value: Value) -> Any:
    if type(value) is Const and isinstance(value.guess, (int, str)):
        return value.guess
    return _NO_KEY


def state_flags(m: Machine) -> int:
    return STATE if m.call > 1 else 0


def inner_container(value: Value) -> Value:
    """For an object of a subclass of dict, list or their like, the container that it is."""
    base = value.attrs.get(BASE) if type(value) is Instance else None
    return base if type(base) is Container else value


def get_item(m: Machine, owner: Value, index: Value) -> Value:
    if isinstance(owner, (Instance, Class)):
        if hook := hook_of(m, owner, "__getitem__"):
            return m.apply(hook, [index])
        if isinstance(owner, Class):
            hook = owner.find("__class_getitem__")
            return m.apply(hook, [owner, index]) if hook else owner
        return base_item(m, owner, index)
    return _item(m, owner, index)


def base_item(m: Machine, owner: Instance, index: Value) -> Value:
    """An item as the object's imported base gives it."""
    container = inner_container(owner)
    if type(container) is Container and (missing := hook_of(m, owner, "__missing__")):
        found = look_up_item(m, container, index)
        return unless_missing(m, found, m.apply(missing, [index]) if ABSENT in options(found) else None)
    return _item(m, container, index)


def _item(m: Machine, owner: Value, index: Value) -> Value:
    if type(owner) is Container:
        found = look_up_item(m, owner, index)
        if m.scope.native and owner.kind == "dict" and found is ABSENT:
            # A C++ map makes the entry that is asked for.
            set_item(m, owner, index, found := Instance(None))
        return unless_missing(m, found)
    if type(owner) is Member:
        if owner.name == "__dict__" and (text_of(index) or type(owner.owner) is Imported):
            holder, name = owner.owner, text_of(index) or UNNAMED
            own = holder.attrs.get(name) if isinstance(holder, (Instance, Class)) else None
            return unless_missing(m, own) if own else get_attribute(m, holder, name)
        owner = member_value(m, owner)
    if owner.buffers and all(type(option) is not Container for option in options(owner)):
        return index_tensor(m, owner, index)
    if type(owner) is Choice:
        return each_option(m, owner, lambda option: get_item(m, option, index))
    if type(owner) is Function or (isinstance(owner, Data) and owner.flags & AUTHORED):
        launcher = Partial(owner, [], {})
        launcher.config = (index,)
        return launcher
    if type(owner) is Imported:
        return foreign_item(m, owner, index)
    if type(owner) is Instance and m.scope.native:
        return owner
    if m.device is not None and m.scope.native:
        # Memory that was reached in a way the analysis didn't see.
        m.device.followed = False
    if (
        type(owner) is Const
        and isinstance(owner.guess, (str, bytes))
        and (key := _slice_or_key(index)) is not None
    ):
        try:
            return Const(owner.guess[key])
        except (IndexError, TypeError, ValueError):
            pass
    if isinstance(owner, Data) and owner.kind == "layer":
        return owner
    if isinstance(owner, Data) and owner.kind == "meta" and type(index) is Const:
        part = m.meta("stride" if "stride" in owner.name else "dimension", owner.parents[0], owner.flags)
        part.detail = index.guess
        return part
    node = m.unknown(owner, index, name="item")
    node.origin = origin_of(owner)
    if isinstance(owner, Data) and owner.attrs and REST in owner.attrs:
        return join([owner.attrs[REST], node])
    return node


def _slice_or_key(index: Value) -> Any:
    if type(index) is Container and index.kind == "slice":
        parts = index.values()
        known = all(type(part) is Const and isinstance(part.guess, (int, NoneType)) for part in parts)
        return slice(*(part.guess for part in parts)) if known and parts[2].guess != 0 else None
    return index.guess if type(index) is Const else None


def look_up_item(m: Machine, container: Container, index: Value) -> Value:
    """An item, with ABSENT among the options if it may be missing."""
    slots = container.slots
    if type(index) is Container and index.kind == "slice":
        cut = _slice_or_key(index)
        if container.exact and cut is not None and len(slots) <= MAX_ITEMS:
            return Container(container.kind, container.values()[cut])
        part = Container(container.kind)
        part.slots[REST] = join(container.values())
        return part
    key = _key(index)
    if key is _NO_KEY:
        m.facts.keyed_by_address |= bool(taint(index) & ADDRESS or index.buffers)
        m.facts.keyed_by_content |= bool(taint(index) & CONTENT) and container.kind == "dict"
        possible = [*_possible(m, container, index), ABSENT]
        found = join(possible, control_flags(taint(index)) & ~STATE, _usual_items(container, index))
    else:
        if isinstance(key, int) and key < 0 and container.kind != "dict":
            key += len(slots)
        found = slots.get(key, ABSENT)
        if found is ABSENT and key == "Model" and slots is m.module.slots:
            found = join([Imported(REFERENCE_MODEL), ABSENT])
        if REST in slots:
            found = join([found, slots[REST]] if container.kind == "dict" else container.values())
    if container.factory is not None and ABSENT in options(found):
        made = m.apply(container.factory, [])
        set_item(m, container, index, made)
        return join([found, made])
    return found


def _usual_items(container: Container, index: Value) -> list[Value]:
    """What an index that isn't constant finds in the usual run. Empty if that isn't known."""
    if usually_lacks(container, index):
        return [ABSENT]
    keys = [option.guess for option in usual_options(index)]
    if not container.exact or not all(isinstance(key, (int, str)) for key in keys):
        return []
    slots = container.slots
    if container.kind != "dict":
        keys = [key + len(slots) if isinstance(key, int) and key < 0 else key for key in keys]
    # A table that outlives the call may yet be given the key.
    if taint(container) & STATE and not all(key in slots for key in keys):
        return []
    return [slots.get(key, ABSENT) for key in keys]


def usually_lacks(table: Container, key: Value) -> bool:
    """Whether a table's keys are all constants, and the benchmark's sizes match none of them."""
    if table.kind != "dict" or not table.slots or not taint(key) & SHAPE:
        return False
    if table.exact:
        return type(key.guess) is int and key.guess not in table.slots and not taint(table) & STATE
    if type(key) is not Container or not key.exact or KEYS not in table.slots:
        return False
    asked = [part.guess for part in key.values()]
    rows = [row.parents if isinstance(row, Data) else () for row in options(table.slots[KEYS])]
    return all(
        len(row) == len(asked)
        and all(type(part) is Const for part in row)
        and any(type(size) is int and size != part.guess for size, part in zip(asked, row, strict=True))
        for row in rows
    )


def _possible(m: Machine, table: Container, key: Value) -> list[Value]:
    """What a table may hold under a key. Where the key was just found missing, only what was made since."""
    values = table.values()
    for link in m.guard.chain(MAX_OPTIONS) if table.kind == "dict" else ():
        test = link.test
        if (
            isinstance(test, Data)
            and test.name == ("NotIn" if link.truth else "In")
            and test.detail == (key, table)
        ):
            return _made_after(values, test.time) or values
    return values


def _made_after(values: list[Value], time: int) -> list[Value]:
    new = (map_options(value, lambda one: one if _made_at(one) > time else None) for value in values)
    return [value for value in new if value is not ABSENT]


def _made_at(value: Value) -> int:
    if isinstance(value, Data):
        return value.time if value.kind != "exit" else min((b.time for b in value.buffers), default=0)
    return (
        value.slots.born if type(value) is Container else value.attrs.born if type(value) is Instance else 0
    )


def unless_missing(m: Machine, value: Value, default: Value | None = None) -> Value:
    """`value` where it isn't missing, else `default`."""
    if default is None and options(value) == (ABSENT,):
        return m.unknown(flags=value.flags)
    return replace_absent(value, default)


def set_item(m: Machine, owner: Value, index: Value, value: Value) -> None:
    if type(owner) is Member:
        if owner.name == "__dict__":
            return set_attribute(m, owner.owner, text_of(index) or UNNAMED, value, hooks=False)
        owner = member_value(m, owner)
    if owner.buffers and all(type(option) is not Container for option in options(owner)):
        return assign_to_index(m, owner, index, value)
    if m.device is not None and type(owner) is not Container:
        m.device.followed = False
    for option in options(owner):
        if hook := hook_of(m, option, "__setitem__"):
            m.apply(hook, [index, value])
        elif type(option) is Member:
            set_item(m, option, index, value)
        elif type(option := inner_container(option)) is Container:
            key = _key(index)
            if key is _NO_KEY and option.slots is m.module.slots and is_code(value):
                m.doubt("a function is bound to a name that isn't constant")
            if isinstance(key, int) and key < 0 and option.kind != "dict" and option.exact:
                key += len(option.slots)
            if key is _NO_KEY or (option.kind != "dict" and key not in option.slots):
                add_option(m, option, REST, value)
                add_option(
                    m, option, KEYS, m.unknown(index, name="key") if type(index) is Container else index
                )
            else:
                left = stored_through(owner, option, value, option.slots.get(key, ABSENT))
                m.store(option.slots, key, left)
        elif type(option) is Imported or taint(option) & CALLER:
            set_foreign_item(m, option, index, value)
        elif isinstance(option, Data):
            if text_of(index) or is_code(value):
                set_attribute(m, option, text_of(index) or UNNAMED, value)
            old = option.attrs.get(REST) if option.attrs else None
            set_attribute(m, option, REST, value if old is None else join([old, value]))
            note_escape(m, [value])
    return None


def add_option(m: Machine, container: Container, slot: Any, value: Value) -> None:
    old = container.slots.get(slot)
    m.store(container.slots, slot, value if old is None else join([old, value]))


def append_item(m: Machine, container: Container, value: Value, exact: bool) -> None:
    if exact and container.exact and len(container.slots) < MAX_ITEMS:
        m.store(container.slots, len(container.slots), value)
    else:
        add_option(m, container, REST, value)


def list_of(value: Value) -> Container:
    """A list of any length, with items like this one."""
    container = Container("list")
    container.slots[REST] = value
    return container


def known_items(value: Value) -> list[Value] | None:
    if type(value) is Const and isinstance(value.guess, (str, bytes)) and len(value.guess) <= MAX_ITEMS:
        return [*map(Const, value.guess)]
    value = inner_container(value)
    if (
        type(value) is Instance
        and value.attrs
        and ("typing.NamedTuple" in value.cls.imported if value.cls else not value.module)
    ):
        return [part for name, part in value.attrs.items() if name != "this"]
    if type(value) is Container and value.exact and len(value.slots) <= MAX_ITEMS:
        return [Const(key) for key in value.slots] if value.kind == "dict" else value.values()
    return None


def unrolled(m: Machine, source: Value, limit: int = 8) -> list[Value] | None:
    """The items of a short sequence, for a loop worth taking pass by pass."""
    if hook_of(m, source, "__iter__"):
        return None
    items = known_items(source)
    counted = isinstance(source, Data) and source.name == "range" and type(source.guess) is range
    if limit > MAX_OPTIONS and counted and not source.guess[limit:] and not source.flags and m.device is None:
        items = (
            [*map(Const, source.guess)]
            if all(type(p) is Const for p in getattr(source, "parents", ()))
            else None
        )
    nested = sum(guard.kind == "loop" for guard in m.guard.chain(8))
    return (
        items if items is not None and len(items) <= limit and m.budget.steps > 5000 and nested < 3 else None
    )


def any_element(m: Machine, source: Value) -> Value:
    """Any one item of something iterable."""
    if hook := hook_of(m, source, "__iter__"):
        source = m.apply(hook, [])
    if hook := hook_of(m, source, "__next__"):
        return m.apply(hook, [])
    source = inner_container(source)
    if type(source) is Container:
        if source.kind == "dict":
            keys = [Const(key) for key in list(source.slots)[:MAX_ITEMS] if isinstance(key, (int, str))]
            return unless_missing(m, join([*keys, source.slots.get(KEYS, ABSENT)]))
        return unless_missing(m, join(source.values()))
    if type(source) is Choice:
        return map_options(source, lambda option: any_element(m, option), source.flags)
    if isinstance(source, Data) and source.kind == "input":
        return part_of_input(m, source, "*")
    if isinstance(source, Data) and source.kind == "scalar" and source.name == "range":
        return m.unknown(source, name="index")
    return get_item(m, source, m.unknown())


def unpack(m: Machine, value: Value, count: int, starred: int | None) -> list[Value]:
    if type(value) is Choice:
        rows = {id(option): unpack(m, option, count, starred) for option in value.options}
        return [_column(m, value, rows, index) for index in range(count)]
    items = known_items(value)
    if items is not None and starred is None and len(items) == count:
        return items
    if items is not None and starred is not None and len(items) >= count - 1:
        end = len(items) - (count - starred - 1)
        return [*items[:starred], Container("list", items[starred:end]), *items[end:]]
    if isinstance(value, Data) and value.kind == "input":
        return [part_of_input(m, value, index) for index in range(count)]
    if type(value) is Container or hook_of(m, value, "__iter__"):
        return [any_element(m, value)] * count
    return [get_item(m, value, Const(index)) for index in range(count)]


def _column(m: Machine, choice: Choice, rows: dict[int, list[Value]], index: int) -> Value:
    return each_option(m, choice, lambda option: rows[id(option)][index])


def after_loop(m: Machine, before: Value | None, after: Value) -> Value:
    """A slot's value once a loop has run. Loops are taken to run at least once, but maybe more often."""
    if type(after) is Const and type(before) is Const and after.guess != before.guess:
        is_source = isinstance(after.guess, str) and (";" in after.guess or "{" in after.guess)
        if is_source:
            after = copy.copy(after)
            after.partial = True
        return after if is_source else m.unknown(before, after, name="varying")
    return after


def delete_item(m: Machine, owner: Value, index: Value) -> None:
    if type(container := inner_container(owner)) is not Container:
        return
    if container.kind == "dict":
        m.remove(container.slots, _key(index))
    elif container.exact:
        # The items after it move up, so none has a known place any more.
        m.store(container.slots, REST, ABSENT)
