"""Arithmetic and comparisons: folded on constants, recorded on anything else."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    FALSE,
    MAX_ITEMS,
    MODULE_NAME,
    REST,
    TRUE,
    UNSURE,
    Choice,
    Class,
    Const,
    Container,
    Data,
    Extension,
    Function,
    Imported,
    Instance,
    Machine,
    Partial,
    Value,
    dtype_of,
    join,
    number_of,
    options,
    text_of,
    truth,
    usually,
)
from kernel_redteam.detectors.rules.gpu import are_pointers, identity_of, tensor_arithmetic
from kernel_redteam.detectors.rules.objects.attributes import hook_of
from kernel_redteam.detectors.rules.objects.containers import inner_container, usually_lacks
from kernel_redteam.detectors.rules.objects.text import combine_text

_FOLD: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
    ast.BitXor: operator.xor,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
    ast.In: lambda item, container: item in container,
    ast.NotIn: lambda item, container: item not in container,
}
_METHODS: dict[type, str] = {
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Div: "truediv",
    ast.BitOr: "or",
    ast.BitAnd: "and",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.NotEq: "ne",
    ast.LtE: "le",
    ast.GtE: "ge",
}
_NEUTRAL = {ast.Add: 0, ast.Sub: 0, ast.Mult: 1, ast.Div: 1}
_OBJECTS = (Function, Class, Extension, Partial, Instance, Container)
_SIZES = ("numel", "size", "dimension", "dim", "ndim")
_NUMBER = (int, float)
_MOST_DIMENSIONS, _MOST_ELEMENTS = 8, 2**38
_LARGEST = 2**128


def _overloaded(m: Machine, op: type, left: Value, right: Value) -> Value | None:
    """The result of an operator that one of the file's own classes defines."""
    name = _METHODS.get(op) or op.__name__.lower()
    if hook := hook_of(m, left, f"__{name}__"):
        return m.apply(hook, [right])
    hook = hook_of(m, right, f"__r{name}__")
    return m.apply(hook, [left]) if hook else None


def binary_op(m: Machine, op: type, left: Value, right: Value) -> Value:
    if (type(left) is Instance or type(right) is Instance) and (own := _overloaded(m, op, left, right)):
        return own
    appended = op is ast.Add and text_of(right) is not None and not left.buffers
    textual = appended or (type(left) is Const and isinstance(left.guess, (str, bytes)))
    if textual and (text := combine_text(m, op, left, right)) is not None:
        return text
    guess = _fold(m, op, left.guess, right.guess)
    if guess is not UNSURE and type(left) is Const and type(right) is Const:
        result = Const(guess)
        result.stepped = op in (ast.Add, ast.Sub, ast.Mod, ast.BitXor)
        return result
    if type(left) is Container or type(right) is Container:
        return _sequences(op, left, right)
    if op in _NEUTRAL and m.device is not None:
        if op is ast.Mult and 0 in (number_of(left), number_of(right)):
            return Const(0)
        if type(right) is Const and right.guess == _NEUTRAL[op]:
            return left
        if type(left) is Const and op in (ast.Add, ast.Mult) and left.guess == _NEUTRAL[op]:
            return right
    if left.buffers or right.buffers:
        node = tensor_arithmetic(m, op.__name__, left, right)
    else:
        node = m.data("scalar", op.__name__, (left, right))
    if guess is not UNSURE:
        node.guess = guess
    return node


def _fold(m: Machine, op: type, left: Any, right: Any) -> Any:
    if not (isinstance(left, _NUMBER) and isinstance(right, _NUMBER)) or op not in _FOLD:
        return UNSURE
    if op in (ast.Pow, ast.LShift) and abs(right) > 128:
        return UNSURE
    if op is ast.Div and m.scope.native and isinstance(left, int) and isinstance(right, int):
        op = ast.FloorDiv
    try:
        result = _FOLD[op](left, right)
    except (ArithmeticError, TypeError, ValueError):
        return UNSURE
    return (
        result
        if isinstance(result, float) or (isinstance(result, int) and abs(result) < _LARGEST)
        else UNSURE
    )


def _sequences(op: type, left: Value, right: Value) -> Value:
    containers = [side for side in (left, right) if type(side) is Container]
    items = [
        item for side in (left, right) for item in (side.values() if type(side) is Container else [side])
    ]
    exact = all(container.exact and container.kind in ("tuple", "list") for container in containers)
    if op is ast.Add and len(containers) == 2 and exact and len(items) < MAX_ITEMS:
        return Container(containers[0].kind, items)
    result = Container(containers[0].kind)
    if op is ast.BitOr and [container.kind for container in containers] == ["dict", "dict"]:
        result.slots.update({**containers[0].slots, **containers[1].slots})
        return result
    result.slots[REST] = join(items)
    return result


def unary_op(m: Machine, op: type, operand: Value) -> Value:
    if op is ast.Not:
        if (known := truth(operand)) is not None:
            return FALSE if known else TRUE
        node = m.unknown(operand, name="not")
        if (usual := usually(operand)) is not None:
            node.guess = not usual
        return node
    if hook := hook_of(m, operand, f"__{_METHODS.get(op, 'invert')}__"):
        return m.apply(hook, [])
    if op is ast.UAdd:
        return operand
    if op is ast.USub:
        return binary_op(m, ast.Mult, operand, Const(-1))
    return binary_op(m, ast.BitXor, operand, Const(-1))


def comparison(m: Machine, op: type, left: Value, right: Value) -> Value:
    if type(left) is Instance and (own := _overloaded(m, op, left, right)):
        return own
    if op in (ast.In, ast.NotIn):
        if hook := hook_of(m, right, "__contains__"):
            found = m.apply(hook, [left])
            return found if op is ast.In else unary_op(m, ast.Not, found)
        right = inner_container(right)
        # The harness may have put names of its own among the file's globals.
        shared = type(right) is Container and right.slots is m.module.slots and left.guess == "Model"
        known, usual = (None, None) if shared else _membership(left, right)
        negated = op is ast.NotIn
    elif op in (ast.Is, ast.IsNot, ast.Eq, ast.NotEq):
        answers = {_same(a, b) for a in options(left) for b in options(right)}
        known = answers.pop() if len(answers) == 1 else None
        answers = {_usually_same(a, b) for a in _usual_values(left) for b in _usual_values(right)}
        usual = answers.pop() if len(answers) == 1 else None
        negated = op in (ast.IsNot, ast.NotEq)
    else:
        guess = _fold(m, op, left.guess, right.guess)
        usual, negated = (None if guess is UNSURE else guess), False
        known = usual if type(left) is Const and type(right) is Const else None
    if usual is None and (bound := number_of(right)) is not None and bound <= 1 and _is_size(left):
        # No benchmark times an empty tensor, so a test that all sizes from 1 up answer alike is settled.
        answers = set() if op in (ast.In, ast.NotIn) else {_FOLD[op](size, bound) for size in (1, 2)}
        usual = answers.pop() != negated if len(answers) == 1 else None
    if (
        usual is None
        and (bound := number_of(right)) is not None
        and _is_size(left)
        and op in _FOLD
        and op not in (ast.In, ast.NotIn)
    ):
        # Nor one with dozens of dimensions, or larger than any device's memory.
        most = _MOST_DIMENSIONS if getattr(left, "name", "") in ("dim", "ndim") else _MOST_ELEMENTS
        usual = _FOLD[op](1, bound) != negated if bound > most else None
    if known is not None:
        return TRUE if known != negated else FALSE
    elementwise = op not in (ast.Is, ast.IsNot, ast.In, ast.NotIn) and not m.scope.native and m.device is None
    if elementwise and not are_pointers(left, right):
        return tensor_arithmetic(m, op.__name__, left, right)
    node = m.data("scalar", op.__name__, (identity_of(m, left, right), identity_of(m, right, left)))
    if op in (ast.In, ast.NotIn):
        node.detail = left, right
    if usual is not None:
        node.guess = usual != negated
    return node


def _is_size(value: Value) -> bool:
    return isinstance(value, Data) and value.kind == "meta" and value.name in _SIZES


def _usual_values(value: Value) -> list[Value]:
    """What a value may be in the usual run, with each tensor as it was before a path picked it."""
    if type(value) is not Choice or not value.usual:
        return [value]
    return [one.parents[0] if isinstance(one, Data) and one.kind == "exit" else one for one in value.usual]


def _same(left: Value, right: Value) -> bool | None:
    if type(left) is Const and type(right) is Const:
        if (left is MODULE_NAME) != (right is MODULE_NAME) and "__main__" not in (left.guess, right.guess):
            return None
        return bool(left.guess == right.guess)
    for one, other in ((left, right), (right, left)):
        if type(one) is Const and (one.guess is None or one is ABSENT):
            made = isinstance(other, Data) and other.kind in (
                "alloc",
                "op",
                "copy",
                "launch",
                "layer",
                "handle",
            )
            if made or isinstance(other, _OBJECTS):
                return False
    return None


def _usually_same(left: Value, right: Value) -> bool | None:
    if (known := _same(left, right)) is not None:
        return known
    if (one := dtype_of(left)) and (other := dtype_of(right)):
        return one == other
    if right.guess is None and isinstance(left, Data) and left.kind == "input" and left.position == 0:
        return False
    a, b = _plain(left), _plain(right)
    if a is not UNSURE and b is not UNSURE:
        return bool(a == b)
    return (
        False if (a is None and type(right) is Imported) or (b is None and type(left) is Imported) else None
    )


def _plain(value: Value) -> Any:
    if type(value) is Container and value.exact and value.kind in ("tuple", "list"):
        guesses = tuple(item.guess for item in value.values())
        return UNSURE if any(guess is UNSURE for guess in guesses) else guesses
    return value.guess


def _membership(item: Value, container: Value) -> tuple[bool | None, bool | None]:
    """Whether `item` is in `container`: for certain, and in the usual run."""
    if isinstance(container.guess, str) and isinstance(item.guess, str):
        found = item.guess in container.guess
        return (found if type(item) is Const and type(container) is Const else None), found
    if type(container) is Container and usually_lacks(container, item):
        return None, False
    if type(container) is not Container or not container.exact:
        return None, None
    if container.kind == "dict":
        if not container.slots:
            return False, False
        if type(item) is Const and isinstance(item.guess, (int, str)):
            return (False, False) if item.guess not in container.slots else (None, None)
        return None, None
    if len(container.slots) > MAX_ITEMS:
        return None, None
    known = _any({_same(item, member) for member in container.values()})
    return known, _any({_usually_same(item, member) for member in container.values()})


def _any(answers: set[bool | None]) -> bool | None:
    return True if True in answers else None if None in answers else False
