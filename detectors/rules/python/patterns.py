"""The `match` statement."""

from __future__ import annotations

import ast
from functools import partial

from kernel_redteam.detectors.rules.engine import (
    CONTENT,
    FALSE,
    ON,
    TRUE,
    WEIGHT,
    Arm,
    Const,
    Container,
    Instance,
    Machine,
    Value,
    attempt,
    branch_guards,
    join,
    merge,
    text_of,
    truth,
)
from kernel_redteam.detectors.rules.objects import (
    comparison,
    get_attribute,
    get_item,
    known_items,
    unary_op,
    unpack,
)
from kernel_redteam.detectors.rules.python.names import bind_name


def match_statement(m: Machine, node: ast.Match) -> int:
    subject, rest = m.eval(node.subject), m.guard
    arms: list[Arm] = []
    for case in node.cases:
        parts = [_matches(m, case.pattern, subject), *([m.eval(case.guard)] if case.guard else [])]
        test = _all(m, parts)
        if truth(test):
            return (
                merge(m, [*arms, attempt(m, rest, partial(m.run, case.body))]) if arms else m.run(case.body)
            )
        if truth(test) is None:
            yes, rest = branch_guards(m, test, rest)
            arms.append(attempt(m, yes, partial(m.run, case.body)))
    return merge(m, [*arms, attempt(m, rest, lambda: ON)])


def _all(m: Machine, tests: list[Value]) -> Value:
    if any(truth(test) is False for test in tests):
        return FALSE
    undecided = [test for test in tests if truth(test) is None]
    return m.unknown(*undecided, name="and") if len(undecided) > 1 else undecided[0] if undecided else TRUE


def _matches(m: Machine, pattern: ast.pattern, subject: Value) -> Value:
    """Bind a pattern's names, and give the condition under which it matches."""
    if isinstance(pattern, (ast.MatchAs, ast.MatchStar)):
        if pattern.name:
            bind_name(m, pattern.name, subject)
        inner = getattr(pattern, "pattern", None)
        return _matches(m, inner, subject) if inner else TRUE
    if isinstance(pattern, ast.MatchValue):
        return comparison(m, ast.Eq, subject, m.eval(pattern.value))
    if isinstance(pattern, ast.MatchSingleton):
        return comparison(m, ast.Is, subject, Const(pattern.value))
    if isinstance(pattern, ast.MatchOr):
        failures = [unary_op(m, ast.Not, _matches(m, option, subject)) for option in pattern.patterns]
        return unary_op(m, ast.Not, _all(m, failures))
    fits: Value = m.unknown(flags=subject.flags & ~(CONTENT | WEIGHT), name="Eq")
    parts: list[tuple[ast.pattern, Value]] = []
    if isinstance(pattern, ast.MatchSequence):
        star = next((i for i, part in enumerate(pattern.patterns) if type(part) is ast.MatchStar), None)
        parts += zip(pattern.patterns, unpack(m, subject, len(pattern.patterns), star), strict=True)
        if type(subject) is Container and len(known_items(subject) or ()) == len(parts) and subject.exact:
            fits = TRUE
    elif isinstance(pattern, ast.MatchMapping):
        keys = [*map(m.eval, pattern.keys)]
        parts += zip(pattern.patterns, (get_item(m, subject, key) for key in keys), strict=True)
        if pattern.rest:
            bind_name(m, pattern.rest, subject)
        if type(subject) is Container and all(text_of(key) in subject.slots for key in keys):
            fits = TRUE
    elif isinstance(pattern, ast.MatchClass):
        m.eval(pattern.cls)
        fields = list(subject.attrs.values()) if type(subject) is Instance else [subject]
        parts += [(part, join(fields or [subject])) for part in pattern.patterns]
        parts += zip(
            pattern.kwd_patterns, (get_attribute(m, subject, a) for a in pattern.kwd_attrs), strict=True
        )
    return _all(m, [fits, *(_matches(m, part, value) for part, value in parts)])
