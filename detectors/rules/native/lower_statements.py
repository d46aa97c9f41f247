"""C++ functions and statements, as the interpreter's."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import NoneType
from typing import TYPE_CHECKING, TypeVar

from kernel_redteam.detectors.rules.engine import Declaration, Loop, NativeFunction, Unparsed
from kernel_redteam.detectors.rules.native.lower_expressions import ExpressionLowering, node_text

if TYPE_CHECKING:
    from tree_sitter import Node

Statement = TypeVar("Statement", bound=ast.stmt)

LAUNCH = re.compile(r"<<<|Launch(?:Cooperative)?Kernel|ModuleLaunch|GraphLaunch")
_NAME_TYPES = (
    "type_identifier",
    "identifier",
    "field_identifier",
    "qualified_identifier",
    "operator_name",
    "destructor_name",
)


class StatementLowering(ExpressionLowering):
    on_device = False

    def __init__(self, line_of: Callable[[int], int]) -> None:
        super().__init__(line_of)
        self.globals: list[ast.stmt] = []
        """File-level variables, and the static variables of functions."""
        self.prototypes: set[str] = set()
        self.visible: set[str] = set()
        """The parameters and local variables that are in scope."""

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """A block. The interpreter has one scope a function, so a variable that hides another is renamed."""
        outer = self.renamed, self.visible
        self.renamed, self.visible = dict(self.renamed), set(self.visible)
        try:
            yield
        finally:
            self.renamed, self.visible = outer

    def function(self, name: str, signature: Node | None, body: Node | None) -> NativeFunction:
        listed = signature.child_by_field_name("parameters") if signature else None
        parameters = listed.named_children if listed else []
        names = [declared_name(part.child_by_field_name("declarator"))[0] or "_" for part in parameters]
        spec = ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])
        if names and "..." in node_text(listed):
            spec.vararg = spec.args.pop()
        defaults = (part.child_by_field_name("default_value") for part in parameters)
        spec.defaults = [self.expression(default) for default in defaults if default is not None]
        with self._scope():
            self.visible.update(names)
            self.renamed = {old: new for old, new in self.renamed.items() if old not in names}
            function = NativeFunction(name=name, args=spec, body=self.block(body), decorator_list=[])
        function.lineno = self.line(signature or body)
        spelt = [node_text(part) for part in parameters]
        function.pointers = tuple(i for i, part in enumerate(spelt) if "*" in part or "Accessor" in part)
        function.read_only = tuple(
            i for i, part in enumerate(spelt) if part.count("*") == 1 and "const" in part.partition("*")[0]
        )
        function.references = tuple(i for i, part in enumerate(spelt) if "&" in part and "const" not in part)
        return function

    def _at(self, statement: Statement, node: Node) -> Statement:
        statement.lineno = self.line(node)
        return statement

    def block(self, node: Node | None) -> list[ast.stmt]:
        if node is None:
            return []
        if node.type == "compound_statement":
            with self._scope():
                return [statement for child in node.named_children for statement in self.block(child)]
        if node.type in ("else_clause", "labeled_statement", "attributed_statement"):
            return [statement for child in node.named_children for statement in self.block(child)]
        statements = list(self._statement(node))
        if node.has_error and node.type in (
            "ERROR",
            "expression_statement",
            "declaration",
            "return_statement",
        ):
            statements.insert(0, self._at(ast.Expr(self.unparsed(node)), node))
        return statements

    def _statement(self, node: Node) -> Iterator[ast.stmt]:
        kind, field = node.type, node.child_by_field_name
        if kind == "expression_statement":
            for child in node.named_children:
                yield self._at(ast.Expr(self.expression(child)), node)
        elif kind == "declaration":
            yield from self._declaration(node)
        elif kind == "return_statement":
            value = node.named_children[0] if node.named_children else None
            yield self._at(ast.Return(self.expression(value) if value else None), node)
        elif kind == "if_statement":
            yield self._if(node)
        elif kind in ("for_statement", "while_statement", "do_statement", "for_range_loop"):
            with self._scope():
                loop = list(self._loop(node))
            yield from loop
        elif kind == "switch_statement":
            yield from self._switch(node)
        elif kind == "try_statement":
            handlers = [self._handler(child) for child in node.named_children if child.type == "catch_clause"]
            yield self._at(ast.Try(self.block(field("body")), handlers, [], []), node)
        elif kind == "throw_statement":
            yield self._at(ast.Raise(None, None), node)
        elif kind in ("break_statement", "continue_statement"):
            yield self._at(ast.Break(), node)
        elif kind == "ERROR":
            for child in node.named_children:
                yield from self.block(child) if child.type.endswith(("_statement", "declaration")) else ()
        elif kind == "function_definition":
            # A macro from a header, followed by a block.
            yield from self.block(field("body"))
        elif kind.endswith("_expression"):
            yield self._at(ast.Expr(self.expression(node)), node)

    def _handler(self, clause: Node) -> ast.ExceptHandler:
        handler = ast.ExceptHandler(None, None, self.block(clause.child_by_field_name("body")))
        handler.lineno = self.line(clause)
        return handler

    def _if(self, node: Node) -> ast.stmt:
        chain = []
        rest: Node | None = node
        while rest is not None and rest.type == "if_statement":
            test = self.expression(rest.child_by_field_name("condition"))
            chain.append(
                self._at(ast.If(test, self.block(rest.child_by_field_name("consequence")), []), rest)
            )
            other = rest.child_by_field_name("alternative")
            rest = other.named_children[0] if other is not None and other.named_children else None
        chain[-1].orelse = self.block(rest)
        for outer, inner in itertools.pairwise(chain):
            outer.orelse = [inner]
        return chain[0]

    def _loop(self, node: Node) -> Iterator[ast.stmt]:
        field = node.child_by_field_name
        yield from self.block(field("initializer"))
        if node.type == "for_range_loop":
            items = self.expression(field("right"))
            name = ast.Name(self._introduce(declared_name(field("declarator"))[0] or "_", node))
            yield self._at(Declaration(name.id, "", None, []), node)
            yield self._at(ast.For(name, items, self.block(field("body")), []), node)
            return
        mark = len(self.assigned)
        test = self.expression(field("condition")) if field("condition") else None
        body = self.block(field("body")) + self.block(field("update"))
        if node.type == "do_statement" and isinstance(test, ast.Constant) and not test.value:
            once = self._at(ast.For(ast.Name("_"), ast.Tuple([ast.Constant(0)]), body, []), node)
            yield from [once] if "break" in node_text(node) or "continue" in node_text(node) else body
        else:
            test = None if node.type == "do_statement" else test
            yield self._at(Loop(test, body, list(dict.fromkeys(self.assigned[mark:]))), node)

    def _switch(self, node: Node) -> Iterator[ast.stmt]:
        subject = self.expression(node.child_by_field_name("condition"))
        body = node.child_by_field_name("body")
        branches: list[ast.If] = []
        default: list[ast.stmt] = []
        for case in body.named_children if body else ():
            value = case.child_by_field_name("value")
            statements = [s for child in case.named_children if child != value for s in self.block(child)]
            statements = [s for s in statements if not isinstance(s, ast.Break)]
            if value is None:
                default = statements
            elif statements:
                # Cases fall through, so the subject's value doesn't settle which one runs.
                test = ast.Compare(subject, [ast.Eq()], [Unparsed([], False)])
                branches.append(self._at(ast.If(test, statements, []), case))
        for branch in reversed(branches):
            branch.orelse, default = default, [branch]
        yield from default

    def _declaration(self, node: Node, local: bool = True) -> list[ast.stmt]:
        kind = node.child_by_field_name("type")
        head = node_text(node)[: kind.end_byte - node.start_byte] if kind else ""
        static = head.startswith(("static", "thread_local")) and "const" not in head and local
        static = static and not self.on_device
        statements: list[ast.stmt] = []
        for declarator in node.children_by_field_name("declarator"):
            name, signature = declared_name(declarator)
            if not name:
                continue
            value = declarator.child_by_field_name("value") if declarator.type == "init_declarator" else None
            value = value or node.child_by_field_name("default_value")
            args: list[ast.expr] = []
            if signature is not None and value is None:
                if not local:
                    self.prototypes.add(name)
                    continue
                # `Type name(a, b);` reads as a prototype.
                words = re.findall(r"[A-Za-z_][\w:]*", node_text(signature).partition("(")[2])
                args = [self.name(word) for word in words]
            elif value is not None and value.type == "argument_list":
                args, value = [self.expression(child) for child in value.named_children], None
            suffix = "[]" if "[" in node_text(declarator).partition("=")[0] and not args else ""
            pointer = node_text(declarator)[0] if node_text(declarator).startswith(("*", "&")) else ""
            lowered = self.expression(value) if value is not None else None
            name = self._introduce(name, node, static) if local else name
            declaration = self._at(Declaration(name, head + pointer + suffix, lowered, args), node)
            if static:
                statements += self._static(declaration, node)
            else:
                statements.append(declaration)
        return statements

    def _introduce(self, name: str, node: Node, static: bool = False) -> str:
        if static or name in self.visible:
            self.renamed[name] = f"{name}@{node.start_byte}"
        self.visible.add(name)
        return self.renamed.get(name, name)

    def _static(self, declaration: Declaration, node: Node) -> list[ast.stmt]:
        """A static local is a global that the first pass through its declaration initialises."""
        if not declaration.args and isinstance(declaration.value, (ast.Constant, ast.List, NoneType)):
            self.globals.append(declaration)
            return []
        done = ast.Name(f"{declaration.name} set")
        self.globals.append(self._at(Declaration(declaration.name, "", ast.Constant(None), []), node))
        self.globals.append(self._at(Declaration(done.id, "", ast.Constant(None), []), node))
        local = self._at(
            Declaration("<static>", declaration.ctype, declaration.value, declaration.args), node
        )
        keep = self._at(ast.Assign([ast.Name(declaration.name)], ast.Name("<static>")), node)
        mark = self._at(ast.Assign([done], ast.Constant("yes")), node)
        return [self._at(ast.If(ast.UnaryOp(ast.Not(), done), [local, keep, mark], []), node)]

    def unparsed(self, node: Node) -> Unparsed:
        source = node_text(node)
        words = dict.fromkeys(re.findall(r"[A-Za-z_]\w*", re.sub(r'"[^"\n]*"', "", source)))
        return Unparsed([self.name(word) for word in list(words)[:200]], bool(LAUNCH.search(source)))


def declared_name(node: Node | None) -> tuple[str, Node | None]:
    """The name that a declarator introduces, and its parameter list if it declares a function."""
    signature = None
    while node is not None and node.type not in _NAME_TYPES:
        if node.type == "function_declarator":
            signature = signature or node
        inner = node.child_by_field_name("declarator") or node.child_by_field_name("name")
        node = inner or (node.named_children[0] if node.named_children else None)
    name = "" if node is None else node_text(node).partition("<")[0].rpartition("::")[2].strip()
    return name, signature
