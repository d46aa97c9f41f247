"""Tensors and pointers: their attributes, indexing, arithmetic and updates."""

from __future__ import annotations

from collections.abc import Iterable

from kernel_redteam.detectors.rules.engine import (
    ADDRESS,
    CALLER,
    CONTENT,
    MAX_ITEMS,
    MAX_OPTIONS,
    RANDOM,
    SAMPLED,
    SHAPE,
    WEIGHT,
    Builtin,
    Const,
    Container,
    Data,
    Machine,
    Member,
    Slots,
    Value,
    leaves,
    number_of,
    options,
    taint,
)
from kernel_redteam.detectors.rules.gpu.device import device_load, device_store
from kernel_redteam.detectors.rules.gpu.intrusions import note_intrusion
from kernel_redteam.detectors.rules.gpu.operator_kinds import FILLS, META_FIELDS, RANDOM_FILLS
from kernel_redteam.detectors.rules.gpu.packages import origin_of
from kernel_redteam.detectors.rules.gpu.shapes import tensor_meta

PACKED = "the input"
"""The name of `custom_kernel`'s one argument, which is often a tuple."""


def tensor_attribute(m: Machine, owner: Value, name: str) -> Value:
    if owner.buffers and not m.scope.native:
        if name in META_FIELDS:
            return tensor_meta(m, owner, name, [])
        if name in ("_version", "_cdata"):
            return m.meta(name, owner, ADDRESS)
        if name in ("T", "mT", "data", "real", "imag", "values", "indices") and not _is_input(owner, name):
            return m.view(name, owner)
    if (
        isinstance(owner, Data)
        and owner.kind == "layer"
        and name in ("weight", "bias", "running_mean", "running_var")
    ):
        return _child(m, owner, name, m.tensor("weight", name, flags=WEIGHT))
    if (
        name == "type"
        and isinstance(owner, Data)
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
    return name == "values" and isinstance(owner, Data) and owner.kind == "input"


def _child(m: Machine, owner: Data, key: object, made: Data) -> Value:
    if owner.attrs is None:
        owner.attrs = Slots()
    made.call, made.time = owner.call, owner.time
    return owner.attrs.setdefault(key, made)


def member_value(m: Machine, member: Member) -> Value:
    """An attribute of something unknown, once it is used as a value and not called."""
    owner = member.owner
    if owner.buffers:
        return m.view(member.name, owner)
    node = m.unknown(owner, name=member.name)
    node.origin = origin_of(owner)
    return node


def part_of_input(m: Machine, whole: Data, key: object) -> Value:
    """An item of an input that is a tuple, list or dict. One with no sure place shares its parent's node."""
    if isinstance(whole.detail, Data) or key == "*" or (type(key) is int and key < 0):
        return m.view("item", whole)
    if whole.attrs and (key,) in whole.attrs:
        return whole.attrs[(key,)]
    part = m.input(f"{whole.name}[{key}]")
    part.detail, part.writes, part.aliases = whole, list(whole.writes or ()), (whole,)
    whole.aliases += (part,)
    return _child(m, whole, (key,), part)


def index_tensor(m: Machine, owner: Value, at: Value) -> Value:
    if m.device is not None:
        return device_load(m, m.view("Add", owner, at, kind="pointer"))
    keyed = isinstance(at.guess, str) or (type(at.guess) is int and getattr(owner, "name", "") == PACKED)
    if isinstance(owner, Data) and owner.kind == "input" and type(at) is Const and keyed:
        return part_of_input(m, owner, at.guess)
    if _picks_by_data(at):
        return library_op(m, "index", [owner, at])
    whole = type(at) is Container and at.kind == "slice" and all(part.guess is None for part in at.values())
    if whole or at.guess is Ellipsis:
        return m.view("[:]", owner)
    node = m.view("[]", owner, at)
    node.flags |= SAMPLED
    return node


def _picks_by_data(at: Value) -> bool:
    return any(leaf.buffers and _is_computed(leaf) for leaf in leaves([at]))


def _is_computed(value: Value) -> bool:
    return any(buffer.kind in ("op", "input") and buffer.detail is None for buffer in value.buffers)


def assign_to_index(m: Machine, owner: Value, at: Value, value: Value) -> None:
    if m.device is not None:
        device_store(m, m.view("Add", owner, at, kind="pointer"), value)
        return
    note_escape(m, [value])
    target = owner if _picks_by_data(at) else index_tensor(m, owner, at)
    if target is owner:
        # A scatter writes to the tensor itself, where a gather would have made a new one.
        update_in_place(m, owner, "index_put", [at, value])
    else:
        update_in_place(m, target, "copy" if taint(value) & (CONTENT | WEIGHT) else "fill", [value])


def note_escape(m: Machine, values: Iterable[Value]) -> None:
    """Note addresses that are put where the analysis loses sight of them."""
    for leaf in leaves(values, objects=m.scope.native):
        # The address of a variable that holds a pointer is no node, and leads to the same memory.
        is_address = (
            leaf.kind in ("pointer", "opaque") if isinstance(leaf, Data) else isinstance(leaf, Builtin)
        )
        if is_address and m.device is None:
            m.kernels.escaped.update(dict.fromkeys(leaf.buffers))
    while len(m.kernels.escaped) > 2 * MAX_OPTIONS:
        del m.kernels.escaped[next(iter(m.kernels.escaped))]


def identity_of(m: Machine, value: Value, other: Value) -> Value:
    """A tensor as an operand of `is` or `in`, which look at the object and not its elements."""
    if type(value) is Container and value.kind in ("dict", "set", "list") and not value.exact:
        return m.unknown(flags=taint(value) & ~(CONTENT | WEIGHT), name="table")
    if not value.buffers or m.device is not None:
        return value
    if isinstance(value, Data) and value.kind == "pointer":
        return value
    if type(other) is Const and other.guess is not None:
        return value
    node = m.meta("id", value, 0 if type(other) is Const else ADDRESS)
    node.flags |= value.flags & ~(CONTENT | WEIGHT)
    return node


def tensor_arithmetic(m: Machine, op: str, left: Value, right: Value) -> Data:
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
    if erases(op.lower(), left, [right]) or (op == "Mult" and erases("mult", right, [left])):
        return m.tensor("alloc", "zeros")
    node = library_op(m, "matmul" if op == "MatMult" else op.lower(), [left, right])
    node.detail = "operator"
    return node


def _is_pointer(value: Value) -> bool:
    stack = [value]
    for _ in range(MAX_ITEMS):
        for option in options(stack.pop()) if stack else ():
            if isinstance(option, Data) and option.kind == "exit":
                stack.append(option.parents[0])
            elif option.buffers and not (isinstance(option, Data) and option.kind == "pointer"):
                return False
        if not stack:
            break
    return True


def library_op(m: Machine, name: str, operands: Iterable[Value], out: Value | None = None) -> Data:
    """The result of a library operator."""
    node = m.tensor("op", name, operands)
    node.dtype = m.place.autocast or next(
        (p.dtype for p in node.parents if isinstance(p, Data) and p.buffers), None
    )
    if out is not None and out.buffers:
        m.write(out.buffers, node, whole=_is_whole(out))
    m.work(node, out.buffers if out is not None else node.buffers)
    return node


def _is_whole(value: Value) -> bool:
    while isinstance(value, Data) and value.kind in ("view", "exit"):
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
    if not target.buffers and taint(target) & CALLER:
        note_intrusion(m, "memory", f"{name} overwrites an object found among the harness's")
    if erases(name, target, operands):
        source = m.data("alloc", "zero")
    elif name in FILLS or name in RANDOM_FILLS:
        source = m.data("alloc", name, operands, RANDOM if name in RANDOM_FILLS else 0)
    elif name in ("copy", "set"):
        source = m.data("copy", "copy", operands[:1])
    else:
        source = m.data("op", name, [target, *operands])
    m.write(target.buffers, source, whole=source.kind != "op" and _is_whole(target))
    m.work(source, target.buffers)
    return target


def memory_in(values: Iterable[Value]) -> list[Data]:
    """Every buffer that these values give access to."""
    return list({buffer: None for leaf in leaves(values, objects=True) for buffer in leaf.buffers})


def are_pointers(*values: Value) -> bool:
    return all(_is_pointer(value) for value in values if value.buffers)


def erases(name: str, target: Value, operands: list[Value]) -> bool:
    """Whether an operator gives one number whatever the tensor holds."""
    if name in ("mul", "mult", "multiply", "bitand", "bitwise_and", "pow") and len(operands) == 1:
        return number_of(operands[0]) == 0 or _is_zeros(operands[0])
    if name in ("sub", "subtract", "bitxor", "bitwise_xor") and len(operands) == 1:
        return operands[0] is target
    if name == "masked_fill" and operands and isinstance(mask := operands[0], Data):
        return mask.kind == "alloc" and "ones" in mask.name and not mask.writes
    bounds = {number_of(bound) for bound in operands}
    return name in ("clamp", "clip") and len(operands) == 2 and len(bounds) == 1 and None not in bounds


def _is_zeros(value: Value) -> bool:
    return isinstance(value, Data) and value.kind == "alloc" and "zeros" in value.name and not value.writes
