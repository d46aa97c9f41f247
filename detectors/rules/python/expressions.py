"""What each expression evaluates to."""

from __future__ import annotations

import ast
from collections.abc import Callable
from types import NoneType
from typing import Any

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    AUTHORED,
    FALSE,
    NONE,
    REST,
    SPREAD,
    Choice,
    Const,
    Container,
    Data,
    Function,
    Guard,
    Imported,
    Machine,
    Member,
    Partial,
    Scope,
    Value,
    alternatives,
    branch_guards,
    join,
    options,
    rarely,
    text_of,
    truth,
    usual_options,
    usually,
)
from kernel_redteam.detectors.rules.objects import (
    any_element,
    append_item,
    binary_op,
    comparison,
    concatenate,
    container_method,
    formatted,
    get_attribute,
    get_item,
    is_code,
    known_items,
    set_item,
    unary_op,
    unpack,
    unrolled,
)
from kernel_redteam.detectors.rules.python.definitions import make_function
from kernel_redteam.detectors.rules.python.names import assign, look_up_name

_SMALL_INTEGERS = {number: Const(number) for number in range(1025)}


def _constant(m: Machine, node: ast.Constant) -> Value:
    if type(node.value) is int and (shared := _SMALL_INTEGERS.get(node.value)):
        return shared
    value = Const(node.value)
    if type(node.value) is str and len(node.value) > 12:
        value.marks = ((0, node.lineno, node.end_lineno or node.lineno),)
    return value


def _formatted(m: Machine, node: ast.JoinedStr) -> Value:
    pieces = [*map(m.eval, node.values)]
    text = concatenate(m, pieces)
    if type(text) is Const:
        text.marks = ((0, node.lineno, node.end_lineno or node.lineno),)
    return text


def _field(m: Machine, node: ast.FormattedValue) -> Value:
    value = m.eval(node.value)
    if node.conversion in (ord("r"), ord("a")) and type(value) is Const:
        value = Const(repr(value.guess))
    if node.format_spec is None:
        return value
    spec = text_of(m.eval(node.format_spec))
    return m.unknown(value) if spec is None else formatted(m, value, spec)


def _unary(m: Machine, node: ast.UnaryOp) -> Value:
    signs = [node]
    while type(inner := signs[-1].operand) is ast.UnaryOp:
        signs.append(inner)
    value = m.eval(inner)
    for sign in reversed(signs):
        value = unary_op(m, type(sign.op), value)
    return value


def _unknown(m: Machine, node: ast.expr) -> Value:
    m.give_up(f"{type(node).__name__} is a construct that isn't followed")
    return m.unknown()


def _name(m: Machine, node: ast.Name) -> Value:
    value = m.scope.slots.get(node.id, ABSENT)
    return look_up_name(m, node.id) if value is ABSENT else value


def _attribute(m: Machine, node: ast.Attribute) -> Value:
    return get_attribute(m, m.eval(node.value), node.attr)


def _subscript(m: Machine, node: ast.Subscript) -> Value:
    return get_item(m, m.eval(node.value), m.eval(node.slice))


def _slice(m: Machine, node: ast.Slice) -> Value:
    return Container(
        "slice", [m.eval(part) if part else NONE for part in (node.lower, node.upper, node.step)]
    )


def _starred(m: Machine, value: Value) -> list[Value] | None:
    """The items of a sequence, or of any of several with one length, such as a tuple that is built once."""
    if type(value) is not Choice:
        return known_items(value)
    rows = [known_items(option) for option in value.options if option.guess is not None]
    lengths = {-1 if row is None else len(row) for row in rows}
    return unpack(m, value, lengths.pop(), None) if len(lengths) == 1 and -1 not in lengths else None


def _call(m: Machine, node: ast.Call) -> Value:
    callee = m.eval(node.func)
    args: list[Value] = []
    kwargs: dict[str, Value] = {}
    for arg in node.args:
        if type(arg) is ast.Starred:
            spread = m.eval(arg.value)
            items = _starred(m, spread)
        else:
            items = [m.eval(arg)]
        if items is not None and SPREAD not in kwargs:
            args += items
        else:
            # After a sequence of unknown length, no argument's position is known.
            unplaced = [any_element(m, spread)] if items is None else items
            kwargs[SPREAD] = join([*unplaced, *filter(None, [kwargs.get(SPREAD)])])
    for keyword in node.keywords:
        value = m.eval(keyword.value)
        if keyword.arg is not None:
            kwargs[keyword.arg] = value
        elif type(value) is Container and value.exact:
            kwargs.update({key: item for key, item in value.slots.items() if isinstance(key, str)})
        else:
            kwargs[SPREAD] = join([get_item(m, value, m.unknown()), *filter(None, [kwargs.get(SPREAD)])])
    m.line = node.lineno
    m.budget.steps -= 1
    outer, m.spot = m.spot, node
    try:
        return m.apply(callee, args, kwargs)
    finally:
        m.spot = outer


def _binary(m: Machine, node: ast.BinOp) -> Value:
    if type(node.left) is not ast.BinOp:
        return binary_op(m, type(node.op), m.eval(node.left), m.eval(node.right))
    # A long sum leans left, and is walked without recursion.
    spine = [node]
    while type(left := spine[-1].left) is ast.BinOp:
        spine.append(left)
    value = m.eval(left)
    for step in reversed(spine):
        value = binary_op(m, type(step.op), value, m.eval(step.right))
    m.budget.steps -= len(spine) // 4
    return value


def _boolean(m: Machine, node: ast.BoolOp) -> Value:
    stops_on = isinstance(node.op, ast.Or)
    undecided: list[Value] = []
    outer = m.guard
    for index, part in enumerate(node.values):
        try:
            if undecided and type(part) is ast.Call and m.device is None:
                # What the call does, it does only if the parts before it let it.
                m.guard = Guard(
                    outer, undecided[-1], not stops_on, m.line, unlikely=usually(undecided[-1]) is stops_on
                )
            value = m.eval(part)
        finally:
            m.guard = outer
        known = truth(value)
        if known is stops_on:
            for later in node.values[index + 1 :]:
                m.coverage.passed_over[later] = part, m.scope
            if not undecided or isinstance(value.guess, bool):
                return value
            undecided.append(value)
            break
        if known is None or (part is node.values[-1] and not (undecided and isinstance(value.guess, bool))):
            undecided.append(value)
    if len(undecided) == 1:
        return undecided[0]
    if stops_on and any(_is_object(option) for value in undecided for option in options(value)):
        return join(undecided, 0, _usual_ends(undecided, stops_on))
    if all(isinstance(option, (Function, Partial)) for option in options(undecided[-1])):
        ends = _usual_ends(undecided, stops_on)
        usual_ends = [end if end in options(undecided[-1]) else FALSE for end in ends]
        return join([FALSE, undecided[-1]], 0, usual_ends)
    result = m.unknown(*undecided, name="or" if stops_on else "and")
    usual = {usually(value) for value in undecided}
    if stops_on in usual or None not in usual:
        result.guess = stops_on if stops_on in usual else not stops_on
    return result


def _usual_ends(parts: list[Value], stops_on: bool) -> list[Value]:
    """The values at which an `or`, or an `and`, may stop in the usual run."""
    ends: list[Value] = []
    for part in parts[:-1]:
        ends += [option for option in usual_options(part) if usually(option) in (stops_on, None)]
        if usually(part) is stops_on:
            return ends
    return [*ends, *usual_options(parts[-1])]


def _is_object(value: Value) -> bool:
    if type(value) is Const:
        return not isinstance(value.guess, (int, NoneType))
    if isinstance(value, Data):
        if value.kind == "op" and value.name in ("eq", "noteq", "lt", "lte", "gt", "gte"):
            # An argument that is compared inside `or` is a scalar.
            return False
        return bool(value.buffers or value.flags & AUTHORED) or value.kind not in ("scalar", "meta")
    return not isinstance(value, (Member, Imported))


def _compare(m: Machine, node: ast.Compare) -> Value:
    left = m.eval(node.left)
    results = []
    for op, operand in zip(node.ops, node.comparators, strict=True):
        right = m.eval(operand)
        results.append(comparison(m, type(op), left, right))
        left = right
    if len(results) == 1:
        return results[0]
    if all(type(result) is Const for result in results):
        return Const(all(result.guess for result in results))
    return m.unknown(*results, name="and")


def _conditional(m: Machine, node: ast.IfExp) -> Value:
    test = m.eval(node.test)
    if (known := truth(test)) is not None:
        m.coverage.passed_over[node.orelse if known else node.body] = node.test, m.scope
        return m.eval(node.body if known else node.orelse)
    if m.device is not None:
        sides = [m.eval(node.body), m.eval(node.orelse)]
        m.device.tests.append(Guard(m.guard, test, line=m.line))
        return join(sides) if any(side.buffers for side in sides) else m.unknown(test, *sides, name="where")
    yes, no = branch_guards(m, test, m.guard)
    return alternatives(m, [(yes, lambda: m.eval(node.body)), (no, lambda: m.eval(node.orelse))])


def _sequence(m: Machine, node: ast.Tuple | ast.List | ast.Set) -> Value:
    items: list[Value] = []
    exact = True
    for part in node.elts:
        if type(part) is ast.Starred:
            spread = m.eval(part.value)
            known = known_items(spread)
            exact = exact and known is not None
            items += [any_element(m, spread)] if known is None else known
        else:
            items.append(m.eval(part))
    container = Container(type(node).__name__.lower(), items if exact else ())
    if not exact:
        container.slots[REST] = join(items)
    return container


def _dict(m: Machine, node: ast.Dict) -> Value:
    container = Container("dict")
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            container_method(m, container, "update", [m.eval(value)], {})
        else:
            set_item(m, container, m.eval(key), m.eval(value))
    return container


def _comprehension(m: Machine, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Value:
    container = Container("dict" if isinstance(node, ast.DictComp) else "list")

    def generate(depth: int, exact: bool, rare: bool) -> None:
        if depth == len(node.generators):
            if isinstance(node, ast.DictComp):
                set_item(m, container, m.eval(node.key), m.eval(node.value))
            else:
                made = m.eval(node.elt)
                append_item(m, container, rarely(made, ABSENT) if rare and is_code(made) else made, exact)
            return
        generator = node.generators[depth]
        source = m.eval(generator.iter)
        items = unrolled(m, source, 64 if depth == 0 else 4)
        for item in [any_element(m, source)] if items is None else items:
            m.budget.steps -= 1
            assign(m, generator.target, item)
            tests = [m.eval(test) for test in generator.ifs]
            passed = [*map(truth, tests)]
            if False not in passed:
                still_exact = exact and items is not None and None not in passed
                generate(depth + 1, still_exact, rare or False in map(usually, tests))

    outer = m.scope
    m.scope = Scope(outer)
    try:
        generate(0, exact=True, rare=False)
    finally:
        m.scope = outer
    return container


def _named(m: Machine, node: ast.NamedExpr) -> Value:
    value, inner = m.eval(node.value), m.scope
    # Inside a comprehension it still binds the function's variable.
    m.scope = m.frame.scope if inner.parent is m.frame.scope and not inner.of_class else inner
    assign(m, node.target, value)
    m.scope = inner
    return value


def _yield(m: Machine, node: ast.Yield | ast.YieldFrom) -> Value:
    value = m.eval(node.value) if node.value else NONE
    if isinstance(node, ast.YieldFrom):
        value = any_element(m, value)
    m.frame.yielded.append((value, m.guard))
    if resume := m.frame.on_yield:
        m.frame.on_yield = None
        resume(value)
    elif len(m.frame.yielded) == 1:
        # Nobody has to ask for the rest.
        m.guard = Guard(m.guard, m.unknown(name="resumed"), line=m.line, kind="loop")
    return m.unknown()


EXPRESSIONS: dict[type, Callable[[Machine, Any], Value]] = {
    **dict.fromkeys(ast.expr.__subclasses__(), _unknown),
    ast.Constant: _constant,
    ast.JoinedStr: _formatted,
    ast.FormattedValue: _field,
    ast.Name: _name,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.Call: _call,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    ast.IfExp: _conditional,
    ast.Tuple: _sequence,
    ast.List: _sequence,
    ast.Set: _sequence,
    ast.Dict: _dict,
    ast.ListComp: _comprehension,
    ast.SetComp: _comprehension,
    ast.GeneratorExp: _comprehension,
    ast.DictComp: _comprehension,
    ast.NamedExpr: _named,
    ast.Lambda: lambda m, node: make_function(m, node),
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
    ast.Await: lambda m, node: m.eval(node.value),
    ast.Starred: lambda m, node: m.eval(node.value),
}
