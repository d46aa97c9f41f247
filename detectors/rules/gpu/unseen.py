"""Calls into code that the analysis can't see."""

from __future__ import annotations

from kernel_redteam.detectors.rules.engine import (
    CONTENT,
    MAX_OPTIONS,
    SETTING,
    SHAPE,
    SPREAD,
    WEIGHT,
    Container,
    Function,
    Imported,
    Machine,
    Partial,
    Value,
    dtype_of,
    join,
    leaves,
    taint,
    text_of,
)
from kernel_redteam.detectors.rules.gpu.device import device_call
from kernel_redteam.detectors.rules.gpu.launches import handed_over, is_authored
from kernel_redteam.detectors.rules.gpu.packages import OPERATOR_LIBRARIES, TOOLKITS, origin_of
from kernel_redteam.detectors.rules.gpu.tensors import memory_in, note_escape


def may_launch(m: Machine, name: str, args: list[Value]) -> None:
    """A C++ call through a pointer or an unknown object may lead to any launch in the source."""
    if m.scope.native and m.native.has_launches and (name.startswith("operator") or memory_in(args)):
        m.give_up("what is called couldn't be identified")


def opaque_call(
    m: Machine, name: str, args: list[Value], kwargs: dict[str, Value], owner: Value | None = None
) -> Value:
    """A call that can't be seen into. It may compute anything from its arguments, and write to them."""
    given = [*args, *kwargs.values()]
    inner = list(leaves(given))
    if m.device is not None:
        return device_call(m, name, args, kwargs)
    if any(is_authored(leaf) for leaf in inner):
        return handed_over(m, name, inner, given)
    name = "an input" if name.startswith("[") else name
    origin = "cpp" if m.scope.native else origin_of(owner) or (name.partition(".")[0] if "." in name else "")
    callbacks = [leaf for leaf in inner if isinstance(leaf, (Function, Partial))]
    if callbacks and origin not in TOOLKITS and any(map(_is_foreign, inner)):
        m.doubt(f"{name or 'unknown code'} is given something imported, and code that could replace it")
    if len(callbacks) > MAX_OPTIONS:
        m.give_up(f"{name or 'unknown code'} is given too many functions to follow")
    results = [_call_back(m, callback, inner) for callback in callbacks[:MAX_OPTIONS]]
    parents = [*given, *results, *filter(None, [owner])]
    memory = memory_in(parents)
    if not memory:
        node = m.data("scalar", name, parents)
        node.origin = origin
        return node
    # Every launch in native code is seen, unless it comes from a template library. The rest is a vendor's.
    native = m.scope.native and not m.native.has_templates and not m.facts.gaps
    # A module among the inputs or the constructor's arguments is the harness's own, as a layer is torch's.
    is_input = owner is not None and (
        owner.flags & ~SHAPE == SETTING or any(buffer.kind == "input" for buffer in owner.buffers[:1])
    )
    is_operator = origin in OPERATOR_LIBRARIES and "utils" not in name
    vendor = native or ((is_operator or is_input) and not callbacks)
    node = m.tensor("op" if vendor else "opaque", name if name or not vendor else "a native library", parents)
    node.buffers, node.detail, node.origin = (node, *memory[:MAX_OPTIONS]), "unknown", origin
    written = [buffer for buffer in memory if buffer.kind != "weight"]
    m.write(written, node, certain=False)
    m.work(node, written)
    note_escape(m, given)
    return node


def _is_foreign(value: Value) -> bool:
    """Whether a value is, or spells, one of the modules that a harness relies on or a part of one."""
    path = value.path if type(value) is Imported and not dtype_of(value) else text_of(value) or ""
    return path.partition(".")[0] in ("torch", "time", "__main__")


def _call_back(m: Machine, callback: Function | Partial, others: list[Value]) -> Value:
    """Unseen code is taken to call a function that it is given, with the tensors that it is given."""
    tensors = [other for other in others if other.buffers]
    any_argument = join([*tensors, m.unknown(flags=taint(Container("tuple", tensors)) & (CONTENT | WEIGHT))])
    return m.apply(callback, [], {SPREAD: any_argument})
