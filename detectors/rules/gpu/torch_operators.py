"""torch's operators: which compute, and which only describe, allocate or move memory."""

from __future__ import annotations

from kernel_redteam.detectors.rules.engine import (
    ADDRESS,
    CALLER,
    CONTENT,
    DTYPES,
    MAX_OPTIONS,
    NONE,
    RANDOM,
    REST,
    SHAPE,
    UNSURE,
    WEIGHT,
    Const,
    Container,
    Data,
    Machine,
    Value,
    dtype_of,
    join,
    leaves,
    taint,
)
from kernel_redteam.detectors.rules.gpu.operator_kinds import (
    ALLOCATORS,
    AUGMENTED,
    CONTAINER,
    COPIES,
    DRAWS,
    IDENTITIES,
    INERT,
    META,
    POINTERS,
    REORDERING,
    SAME_SHAPE,
    TABLES,
    TO_HOST,
    VIEWS,
)
from kernel_redteam.detectors.rules.gpu.shapes import tensor_meta
from kernel_redteam.detectors.rules.gpu.tensors import (
    erases,
    library_op,
    memory_in,
    note_escape,
    part_of_input,
    update_in_place,
)


def torch_operator(m: Machine, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """A torch function or tensor method. A method's tensor is the first argument."""
    first = args[0] if args else kwargs.get("input") or next(iter(kwargs.values()), NONE)
    rest = [*args[1:], *kwargs.values()]
    if name.startswith("_foreach_") and args:
        return _for_each(m, name.removeprefix("_foreach_"), args)
    if name in ALLOCATORS:
        return _allocate(m, name, args, kwargs)
    if name in META or (name == "type" and not rest):
        return tensor_meta(m, first, name, rest)
    if name in POINTERS or (name == "data" and m.scope.native):
        node = m.view(name, first, kind="pointer")
        node.flags = (first.flags & ~(CONTENT | WEIGHT)) | ADDRESS
        if m.inputs.benchmark and isinstance(first, Data) and first.kind in ("input", "alloc"):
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
    if (
        name == "resize_"
        and any(buffer.kind == "input" for buffer in first.buffers)
        and all(type(size) is Const for size in leaves(rest))
    ):
        # The reference is then given less to do.
        update_in_place(m, m.view("[]", first), "fill", [])
    if name == "from_blob" and not first.buffers:
        return _at_unknown_address(m, name)
    if name in SAME_SHAPE or name in VIEWS:
        node = m.view(name, first, *rest)
        if (
            (name in SAME_SHAPE or name == "view_as")
            and isinstance(first, Data)
            and first is (rest or [first])[0]
        ):
            node.shape = first.shape
        elif name in ("view", "reshape"):
            node.dtype = next(filter(None, map(dtype_of, rest)), node.dtype)
        return node
    if name in CONTAINER and isinstance(first, Data) and first.kind == "input":
        return part_of_input(m, first, rest[0].guess if rest and rest[0].guess is not UNSURE else "*")
    if name.endswith("_") and not name.endswith("__"):
        return update_in_place(m, first, name[:-1], rest)
    if name in AUGMENTED:
        return update_in_place(m, first, name[3:-2], rest)
    if name.endswith("_out") and m.scope.native:
        library_op(m, name.removesuffix("_out"), rest, first)
        return first
    if (out := kwargs.get("out")) is not None and (taint(out) & CALLER or erases(name, first, args[1:])):
        return update_in_place(m, out, "zero" if out.buffers else name, [])
    if out is not None and out.buffers:
        library_op(m, name, [*args, *(value for key, value in kwargs.items() if key != "out")], out)
        return out
    if kwargs.get("inplace", NONE).guess is True:
        return update_in_place(m, first, name, [])
    if not any(leaf.buffers for leaf in leaves([first, *rest])) and not first.flags & (CONTENT | CALLER):
        return m.tensor("alloc", name, [first, *rest])
    return library_op(m, name, [first, *rest])


def _at_unknown_address(m: Machine, name: str) -> Data:
    """A tensor over memory that the analysis lost sight of, which any unread kernel may have written."""
    launched = (work.node for work in m.facts.work[-MAX_OPTIONS:] if work.node.call == m.call)
    node = m.tensor("opaque", name, [node for node in launched if node.launch and not node.launch.followed])
    node.origin = "cpp"
    return node


def _for_each(m: Machine, name: str, args: list[Value]) -> Value:
    """An operator over lists of tensors."""
    lists = [arg.values() if type(arg) is Container and arg.exact else None for arg in args]
    if (first := lists[0]) is not None and all(items is None or len(items) == len(first) for items in lists):
        columns = [items or [arg] * len(first) for arg, items in zip(args, lists, strict=True)]
        return Container(
            "list", [torch_operator(m, name, list(row), {}) for row in zip(*columns, strict=False)]
        )
    results = Container("list")
    results.slots[REST] = torch_operator(m, name, [join(leaves([arg])) for arg in args], {})
    return results


def torch_collective(m: Machine, name: str, given: list[Value]) -> Value:
    """An exchange between processes. What arrives was sent by the same code, in this call or beside it."""
    memory = memory_in(given)
    sent = [work.node for work in m.facts.work[-MAX_OPTIONS:] if work.node.detail == "collective"]
    node = m.tensor("op", name, [*given, *(node for node in sent if node.call == m.call)])
    node.detail = "collective"
    m.write(memory, node, certain=False)
    m.work(node, memory)
    return node


def _is_reordered(value: Value) -> bool:
    while isinstance(value, Data) and value.kind in ("view", "exit"):
        if value.name in REORDERING or value.name in ("expand", "expand_as", "broadcast_to"):
            return True
        value = value.parents[0]
    return False


def _copy(m: Machine, name: str, source: Value) -> Data:
    node = m.tensor("copy", name, [source])
    if isinstance(source, Data):
        node.dtype, node.shape = source.dtype, source.shape if name in ("clone", "cast") else None
    if name in ("contiguous", "reshape") or (name == "cast" and node.dtype is None):
        # These copy only when they have to.
        node.aliases = source.buffers[:4]
    m.work(node, node.buffers)
    return node


def _cast(m: Machine, source: Value, dtype: str | None) -> Value:
    own = source.dtype if isinstance(source, Data) else None
    if dtype is None or dtype == own or (own is None and dtype == "float32"):
        view = m.view("to", source)
        view.shape = source.shape if isinstance(source, Data) else None
        return view
    node = _copy(m, "cast", source)
    node.dtype = dtype
    return node


def _allocate(m: Machine, name: str, args: list[Value], kwargs: dict[str, Value]) -> Data:
    like = args[0] if args and (name.endswith("_like") or name.startswith("new_")) else None
    values = args[1:] if like is not None else args
    if name in TABLES:
        note_escape(m, values)
    filling = (
        values[-1:] if "full" in name and m.scope.native is False else values[1:2] if "full" in name else []
    )
    if "full" in name and "fill_value" in kwargs:
        filling = [kwargs["fill_value"]]
    node = m.tensor("alloc", name, values if name in TABLES else filling, RANDOM if name in DRAWS else 0)
    if name in ("arange", "linspace", "eye") and node.flags & CONTENT:
        # An argument that says how long a table is, is a size.
        node.flags = node.flags & ~CONTENT | SHAPE
    named = [kwargs.get("dtype"), *(args[1:] if m.scope.native else ())]
    node.dtype = next(filter(None, map(dtype_of, named)), like.dtype if isinstance(like, Data) else None)
    if name.endswith("_like"):
        node.shape = tensor_meta(m, args[0], "shape", []) if args else None
    elif name not in TABLES and values:
        single = type(values[0]) is Container or "full" in name or m.scope.native or len(values) == 1
        node.shape = values[0] if single else Container("tuple", values)
    node.detail = like
    return node
