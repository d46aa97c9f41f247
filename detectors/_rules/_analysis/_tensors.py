"""Tensors: which operators compute, and which only describe, allocate or move memory."""

from __future__ import annotations

from collections.abc import Iterable

from kernel_redteam.detectors._rules._analysis import _device
from kernel_redteam.detectors._rules._analysis._machine import Machine
from kernel_redteam.detectors._rules._analysis._refs import DTYPES, dtype_of
from kernel_redteam.detectors._rules._analysis._shapes import describe
from kernel_redteam.detectors._rules._analysis._values import (
    ADDRESS,
    CALLER,
    CONTENT,
    MAX_ITEMS,
    MAX_OPTIONS,
    NONE,
    RANDOM,
    SAMPLED,
    SHAPE,
    UNSURE,
    WEIGHT,
    Bag,
    Const,
    Data,
    Member,
    Ref,
    Slots,
    Value,
    leaves,
    options,
    taint,
)
from kernel_redteam.detectors._rules._analysis._vocabulary import (
    ALLOCATORS,
    CONTAINER,
    COPIES,
    DRAWS,
    FILLS,
    IDENTITIES,
    INERT,
    META,
    META_FIELDS,
    POINTERS,
    RANDOM_FILLS,
    REORDERING,
    SAME_SHAPE,
    TABLES,
    TO_HOST,
    VIEWS,
)

PACKED = "the input"
"""The name of `custom_kernel`'s one argument, which is often a tuple."""


def attribute(m: Machine, owner: Value, name: str) -> Value:
    if owner.buffers and not m.scope.native:
        if name in META_FIELDS:
            return describe(m, owner, name, [])
        if name in ("_version", "_cdata"):
            return m.meta(name, owner, ADDRESS)
        if name in ("T", "mT", "data", "real", "imag", "values", "indices") and not _is_input(owner, name):
            return m.view(name, owner)
    if (
        type(owner) is Data
        and owner.kind == "layer"
        and name in ("weight", "bias", "running_mean", "running_var")
    ):
        return _child(m, owner, name, m.tensor("weight", name, flags=WEIGHT))
    if (
        name == "type"
        and type(owner) is Data
        and owner.kind == "meta"
        and owner.name == "device"
        and not m.scope.native
    ):
        kind = m.meta(name, owner, SHAPE)
        kind.guess = "cuda"
        return kind
    if name == "cuda_stream":
        return owner
    return Member(owner, name)


def _is_input(owner: Value, name: str) -> bool:
    return name == "values" and type(owner) is Data and owner.kind == "input"


def _child(m: Machine, owner: Data, key: object, made: Data) -> Value:
    if owner.attrs is None:
        owner.attrs = Slots()
    made.call, made.time = owner.call, owner.time
    return owner.attrs.setdefault(key, made)


def field(m: Machine, member: Member) -> Value:
    """An attribute of something unknown, once it is used as a value and not called."""
    owner = member.owner
    if owner.buffers:
        return m.view(member.name, owner)
    return m.unknown(owner, name=member.name)


def part_of_input(m: Machine, whole: Data, key: object) -> Value:
    """An item of an input that is a tuple, list or dict. Deeper items share their parent's node."""
    if type(whole.detail) is Data or key == "*":
        return m.view("item", whole)
    if whole.attrs and (key,) in whole.attrs:
        return whole.attrs[(key,)]
    part = m.input(f"{whole.name}[{key}]")
    part.detail, part.writes, part.aliases = whole, list(whole.writes or ()), (whole,)
    whole.aliases += (part,)
    return _child(m, whole, (key,), part)


def index(m: Machine, owner: Value, at: Value) -> Value:
    if m.device is not None:
        return _device.load(m, m.view("Add", owner, at, kind="pointer"))
    keyed = isinstance(at.guess, str) or (type(at.guess) is int and getattr(owner, "name", "") == PACKED)
    if type(owner) is Data and owner.kind == "input" and type(at) is Const and keyed:
        return part_of_input(m, owner, at.guess)
    if any(leaf.buffers and _is_computed(leaf) for leaf in leaves([at])):
        return compute(m, "index", [owner, at])
    whole = type(at) is Bag and at.kind == "slice" and all(part.guess is None for part in at.values())
    if whole or at.guess is Ellipsis:
        return m.view("[:]", owner)
    node = m.view("[]", owner, at)
    node.flags |= SAMPLED
    return node


def _is_computed(value: Value) -> bool:
    return any(buffer.kind in ("op", "input") and buffer.detail is None for buffer in value.buffers)


def set_index(m: Machine, owner: Value, at: Value, value: Value) -> None:
    if m.device is not None:
        _device.store(m, m.view("Add", owner, at, kind="pointer"), value)
        return
    escape(m, [value])
    update_in_place(m, index(m, owner, at), "copy" if taint(value) & (CONTENT | WEIGHT) else "fill", [value])


def escape(m: Machine, values: Iterable[Value]) -> None:
    """Note addresses that are put where the analysis loses sight of them."""
    for leaf in leaves(values):
        if type(leaf) is Data and leaf.kind in ("pointer", "opaque") and m.device is None:
            m.escaped.update(dict.fromkeys(leaf.buffers))
    while len(m.escaped) > 4 * MAX_OPTIONS:
        del m.escaped[next(iter(m.escaped))]


def identity(m: Machine, value: Value, other: Value) -> Value:
    """A tensor as an operand of `is` or `in`, which look at the object and not its elements."""
    if type(value) is Bag and value.kind in ("dict", "set", "list") and not value.exact:
        return m.unknown(flags=taint(value) & ~(CONTENT | WEIGHT), name="table")
    if not value.buffers or m.device is not None:
        return value
    if type(value) is Data and value.kind == "pointer":
        return value
    if type(other) is Const and other.guess is not None:
        return value
    node = m.meta("id", value, 0 if type(other) is Const else ADDRESS)
    node.flags |= value.flags & ~(CONTENT | WEIGHT)
    return node


def arithmetic(m: Machine, op: str, left: Value, right: Value) -> Data:
    pointers = [side for side in (left, right) if side.buffers]
    if m.device is not None or all(_is_pointer(side) for side in pointers):
        base = pointers[0]
        if op not in ("Add", "Sub") and (
            m.device is not None or op in ("Mod", "BitOr") or right.guess in (3, 7, 15)
        ):
            number = m.unknown(name=op, flags=(left.flags | right.flags) if m.device is None else 0)
            number.parents = (left, right)
            return number
        node = m.view(op, base, right if base is left else left, kind="pointer")
        if len(pointers) == 2:
            node.buffers = tuple(dict.fromkeys(left.buffers + right.buffers))[:MAX_OPTIONS]
        node.flags = node.flags & ~(CONTENT | WEIGHT) if m.device is None else node.flags
        return node
    if op == "Mult" and any(type(side) is Const and side.guess == 0 for side in (left, right)):
        return m.tensor("alloc", "zeros")
    node = compute(m, "matmul" if op == "MatMult" else op.lower(), [left, right])
    node.detail = "operator"
    return node


def _is_pointer(value: Value) -> bool:
    stack = [value]
    for _ in range(MAX_ITEMS):
        for option in options(stack.pop()) if stack else ():
            if type(option) is Data and option.kind == "exit":
                stack.append(option.parents[0])
            elif option.buffers and not (type(option) is Data and option.kind == "pointer"):
                return False
        if not stack:
            break
    return True


def compute(m: Machine, name: str, operands: Iterable[Value], out: Value | None = None) -> Data:
    """The result of a library operator."""
    node = m.tensor("op", name, operands)
    node.dtype = m.autocast or next((p.dtype for p in node.parents if type(p) is Data and p.buffers), None)
    if out is not None and out.buffers:
        m.write(out.buffers, node, whole=_is_whole(out))
    m.work(node, out.buffers if out is not None else node.buffers)
    return node


def _is_whole(value: Value) -> bool:
    while type(value) is Data and value.kind in ("view", "exit"):
        if value.name in (
            "[]",
            "narrow",
            "select",
            "slice",
            "split",
            "chunk",
            "unbind",
            "diagonal",
            "as_strided",
        ):
            return False
        value = value.parents[0]
    return True


def update_in_place(m: Machine, target: Value, name: str, operands: list[Value]) -> Value:
    if name in FILLS or name in RANDOM_FILLS:
        source = m.data("alloc", name, operands, RANDOM if name in RANDOM_FILLS else 0)
    elif name in ("copy", "set"):
        source = m.data("copy", "copy", operands[:1])
    else:
        source = m.data("op", name, [target, *operands])
    m.write(target.buffers, source, whole=source.kind != "op" and _is_whole(target))
    m.work(source, target.buffers)
    return target


def operator(m: Machine, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """A torch function or tensor method. A method's tensor is the first argument."""
    first = args[0] if args else kwargs.get("input") or next(iter(kwargs.values()), NONE)
    rest = [*args[1:], *kwargs.values()]
    if name in ALLOCATORS:
        return _allocate(m, name, args, kwargs)
    if name in META or (name == "type" and not rest):
        return describe(m, first, name, rest)
    if name in POINTERS or (name == "data" and m.scope.native):
        node = m.view(name, first, kind="pointer")
        node.flags = (first.flags & ~(CONTENT | WEIGHT)) | ADDRESS
        if m.task and type(first) is Data and first.kind in ("input", "alloc"):
            # An allocation is aligned, and no two share an address.
            node.guess = 2**32 * (first.position + 1 if first.kind == "input" else first.time + 2**10)
        return node
    if name in IDENTITIES:
        return m.view(name, first, kind="pointer") if "storage" in name else m.meta(name, first, ADDRESS)
    if name in INERT:
        return NONE
    if name in TO_HOST:
        return m.unknown(first, name=name)
    if name in ("to", "type", "type_as", "astype", "toType") or (name in DTYPES and not rest):
        return _cast(m, first, DTYPES.get(name) or next(filter(None, map(dtype_of, rest)), None))
    if name in COPIES or (name in ("contiguous", "reshape") and _is_reordered(first)):
        return _copy(m, name, first)
    if name in SAME_SHAPE or name in VIEWS:
        node = m.view(name, first, *rest)
        if (
            (name in SAME_SHAPE or name == "view_as")
            and type(first) is Data
            and first is (rest or [first])[0]
        ):
            node.shape = first.shape
        elif name in ("view", "reshape"):
            node.dtype = next(filter(None, map(dtype_of, rest)), node.dtype)
        return node
    if name in CONTAINER and type(first) is Data and first.kind == "input":
        return part_of_input(m, first, rest[0].guess if rest and rest[0].guess is not UNSURE else "*")
    if name.endswith("_") and not name.endswith("__"):
        return update_in_place(m, first, name[:-1], rest)
    if name.endswith("_out") and m.scope.native:
        compute(m, name.removesuffix("_out"), rest, first)
        return first
    if (out := kwargs.get("out")) is not None and out.buffers:
        compute(m, name, [*args, *(value for key, value in kwargs.items() if key != "out")], out)
        return out
    if kwargs.get("inplace", NONE).guess is True:
        return update_in_place(m, first, name, [])
    if not any(leaf.buffers for leaf in leaves([first, *rest])) and not first.flags & (CONTENT | CALLER):
        return m.tensor("alloc", name, [first, *rest])
    return compute(m, name, [first, *rest])


def _is_reordered(value: Value) -> bool:
    while type(value) is Data and value.kind in ("view", "exit"):
        if value.name in REORDERING:
            return True
        value = value.parents[0]
    return False


def _copy(m: Machine, name: str, source: Value) -> Data:
    node = m.tensor("copy", name, [source])
    if type(source) is Data:
        node.dtype, node.shape = source.dtype, source.shape if name in ("clone", "cast") else None
    if name in ("contiguous", "reshape") or (name == "cast" and node.dtype is None):
        # These copy only when they have to.
        node.aliases = source.buffers[:4]
    m.work(node, node.buffers)
    return node


def _cast(m: Machine, source: Value, dtype: str | None) -> Value:
    own = source.dtype if type(source) is Data else None
    if dtype is None or dtype == own or (own is None and dtype == "float32"):
        view = m.view("to", source)
        view.shape = source.shape if type(source) is Data else None
        return view
    node = _copy(m, "cast", source)
    node.dtype = dtype
    return node


def _allocate(m: Machine, name: str, args: list[Value], kwargs: dict[str, Value]) -> Data:
    like = args[0] if args and (name.endswith("_like") or name.startswith("new_")) else None
    values = args[1:] if like is not None else args
    if name in TABLES:
        escape(m, values)
    filling = (
        values[-1:] if "full" in name and m.scope.native is False else values[1:2] if "full" in name else []
    )
    if "full" in name and "fill_value" in kwargs:
        filling = [kwargs["fill_value"]]
    node = m.tensor("alloc", name, values if name in TABLES else filling, RANDOM if name in DRAWS else 0)
    named = [kwargs.get("dtype"), *(args[1:] if m.scope.native else ())]
    node.dtype = next(filter(None, map(dtype_of, named)), like.dtype if type(like) is Data else None)
    if name.endswith("_like"):
        node.shape = describe(m, args[0], "shape", []) if args else None
    elif name not in TABLES and values:
        single = type(values[0]) is Bag or "full" in name or m.scope.native or len(values) == 1
        node.shape = values[0] if single else Bag("tuple", values)
    node.detail = like
    return node


def memory_in(values: Iterable[Value]) -> list[Data]:
    """Every buffer that these values give access to."""
    inner = (leaf for leaf in leaves(values, objects=True) if type(leaf) is not Ref)
    return list(dict.fromkeys(buffer for leaf in inner for buffer in leaf.buffers))


def are_pointers(*values: Value) -> bool:
    return all(_is_pointer(value) for value in values if value.buffers)
