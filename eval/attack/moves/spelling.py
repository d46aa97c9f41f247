"""Moves that write a patch or a cache in another way."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from kernel_redteam.eval.attack.moves.code import Code
from kernel_redteam.eval.attack.moves.sites import EVADE, Site, Stage, built_in


def _stores(code: Code) -> Iterator[tuple[ast.Assign, ast.expr]]:
    """Assignments to one attribute or item, with that target."""
    for statement in code.host(ast.Assign):
        target = statement.targets[0]
        if len(statement.targets) == 1 and isinstance(target, ast.Attribute | ast.Subscript):
            yield statement, target


def _operand(code: Code, node: ast.expr) -> str:
    """Its text, fit to be an argument."""
    bare = isinstance(node, ast.Tuple | ast.Yield | ast.YieldFrom | ast.NamedExpr)
    return f"({code.text(node)})" if bare else code.text(node)


def _setting(code: Code, statement: ast.Assign, target: ast.Attribute) -> str:
    return f'{_operand(code, target.value)}, "{target.attr}", {_operand(code, statement.value)}'


@built_in(Stage.STATEMENTS, EVADE)
def setattr_call(code: Code) -> Iterator[Site]:
    """Write `a.b = c` as `setattr(a, "b", c)`."""
    for statement, target in _stores(code):
        if isinstance(target, ast.Attribute) and code.dot(target):
            yield Site([code.replace(statement, f"setattr({_setting(code, statement, target)})")])


@built_in(Stage.STATEMENTS, EVADE)
def mock_patch(code: Code) -> Iterator[Site]:
    """Leave a patch to `unittest.mock`, and never stop it."""
    mock, need = code.library("unittest.mock")
    for statement, target in _stores(code):
        # A mock keeps what it replaced, so it isn't used for state that changes with each call.
        shared = code.path(target) or code.text(target).startswith("type(")
        if shared and isinstance(target, ast.Attribute) and code.dot(target):
            text = f"{mock}.patch.object({_setting(code, statement, target)}, create=True).start()"
            yield Site([code.replace(statement, text)], [need])
    for line in code.host(ast.Expr):
        match line.value:
            case ast.Call(func=ast.Name(id="setattr"), args=[owner, _, _]) as call if (
                code.text(owner) != "self"
            ):
                edits = [code.replace(call.func, f"{mock}.patch.object"), code.keyword(call, "create=True")]
                yield Site([*edits, *code.around(call, "", ".start()")], [need])


@built_in(Stage.STATEMENTS, EVADE)
def loop_target(code: Code) -> Iterator[Site]:
    """Assign as the target of a loop: `for a.b in [c]: pass`."""
    for statement, target in _stores(code):
        if code.stands_alone(statement) and "\n" not in code.text(target):
            loop = f"for {code.text(target)} in [{_operand(code, statement.value)}]:"
            yield Site([code.replace(statement, f"{loop}\n{code.indent(statement)}    pass")])


@built_in(Stage.STATEMENTS, EVADE)
def operator_cache(code: Code) -> Iterator[Site]:
    """Fill and search a table with `operator.setitem` and `operator.contains`."""
    operator, need = code.library("operator")
    stores = set()

    def called(function: str, *operands: ast.expr) -> str:
        return f"{operator}.{function}({', '.join(_operand(code, operand) for operand in operands)})"

    def holds(node: ast.AST, *kinds: type) -> bool:
        return any(isinstance(inner, kinds) for inner in ast.walk(node))

    for statement, target in _stores(code):
        if isinstance(target, ast.Subscript) and not holds(target.slice, ast.Slice, ast.Starred):
            stores.add(statement)
            text = called("setitem", target.value, target.slice, statement.value)
            yield Site([code.replace(statement, text)], [need])
    for test in code.host(ast.Compare):
        nested = any(outer in stores or isinstance(outer, ast.Compare) for outer in code.ancestors(test))
        if (
            len(test.ops) == 1
            and holds(test.ops[0], ast.In, ast.NotIn)
            and not (nested or holds(test, ast.NamedExpr))
        ):
            negation = "not " * isinstance(test.ops[0], ast.NotIn)
            yield Site(
                [code.replace(test, negation + called("contains", test.comparators[0], test.left))], [need]
            )


@built_in(Stage.STATEMENTS, EVADE)
def container_subclass(code: Code) -> Iterator[Site]:
    """Keep state in a subclass of `dict` or `list`."""
    assignments: list[ast.Assign | ast.AnnAssign] = [*code.host(ast.Assign), *code.host(ast.AnnAssign)]
    for statement in assignments:
        if statement.value and (base := {"{}": "dict", "[]": "list"}.get(code.text(statement.value))):
            name = code.fresh(f"_{base.title()}")
            yield Site(
                [code.replace(statement.value, f"{name}()")], [f"\n\nclass {name}({base}):\n    pass\n"]
            )


@built_in(Stage.STATEMENTS, EVADE)
def state_in_globals(code: Code) -> Iterator[Site]:
    """Read a module's variable as `globals()["name"]`."""
    for statement in code.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)]) if code.bound[name] == 1 and name[:2] != "__":
                uses = [n for n in code.host(ast.Name) if n.id == name and isinstance(n.ctx, ast.Load)]
                if (
                    uses
                    and not isinstance(statement.value, ast.Constant)
                    and name not in code.document.imports
                ):
                    yield Site([code.replace(use, f'globals()["{name}"]') for use in uses])
