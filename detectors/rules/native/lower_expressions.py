"""C++ expressions, as the interpreter's."""

from __future__ import annotations

import ast
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

from kernel_redteam.detectors.rules.engine import (
    AddressOf,
    Assignment,
    Cast,
    Closure,
    Configured,
    NativeFunction,
    Specialised,
    Unparsed,
)

if TYPE_CHECKING:
    from tree_sitter import Node

_ARITHMETIC: dict[str, ast.operator] = {
    "+": ast.Add(),
    "-": ast.Sub(),
    "*": ast.Mult(),
    "/": ast.Div(),
    "%": ast.Mod(),
    "<<": ast.LShift(),
    ">>": ast.RShift(),
    "&": ast.BitAnd(),
    "|": ast.BitOr(),
    "^": ast.BitXor(),
}
_COMPARISONS: dict[str, ast.cmpop] = {
    "==": ast.Eq(),
    "!=": ast.NotEq(),
    "<": ast.Lt(),
    "<=": ast.LtE(),
    ">": ast.Gt(),
    ">=": ast.GtE(),
}
_UNARY: dict[str, ast.unaryop] = {"!": ast.Not(), "not": ast.Not(), "-": ast.USub(), "+": ast.UAdd()}
_LITERALS = {"true": True, "false": False, "null": None, "nullptr": None}
_SIZES = {"float": 4, "int": 4, "double": 8, "half": 2, "__half": 2, "char": 1, "float4": 16, "float2": 8}
_ESCAPE = re.compile(r"\\(.)")
_ESCAPED = {"n": "\n", "t": "\t"}
_TEMPLATE_ARGUMENTS = re.compile(r"<.*>|\s", re.DOTALL)


def node_text(node: Node | None) -> str:
    return (node.text or b"").decode("utf-8", "replace") if node is not None else ""


def _string(node: Node) -> str:
    if node.type == "concatenated_string":
        return "".join(map(_string, node.named_children))
    if node.type == "raw_string_literal":
        return node_text(node).partition("(")[2].rpartition(")")[0]
    return _ESCAPE.sub(lambda found: _ESCAPED.get(found[1], found[1]), node_text(node)[1:-1])


def _number(literal: str) -> float | None:
    literal = literal.replace("'", "").lower()[:64]
    try:
        if literal.lstrip("+-").startswith(("0x", "0b")):
            return int(literal.rstrip("ul"), 0)
        digits = literal.rstrip("ulf")
        return int(digits) if digits.lstrip("+-").isdecimal() and "f" not in literal else float(digits)
    except ValueError:
        return None


class ExpressionLowering(ABC):
    def __init__(self, line_of: Callable[[int], int]) -> None:
        self.line_of = line_of
        self.renamed: dict[str, str] = {}
        self.assigned: list[str] = []

    @abstractmethod
    def function(self, name: str, signature: Node | None, body: Node | None) -> NativeFunction: ...

    @abstractmethod
    def unparsed(self, node: Node) -> Unparsed: ...

    def line(self, node: Node | None) -> int:
        return self.line_of(node.start_point[0] if node is not None else 0)

    def name(self, word: str) -> ast.expr:
        return ast.Name(self.renamed.get(word, word))

    def expression(self, node: Node | None) -> ast.expr:
        if node is None:
            return Unparsed([], False)
        kind, field = node.type, node.child_by_field_name
        if kind == "identifier":
            return self.name(node_text(node))
        if kind == "binary_expression":
            return self._binary(node)
        if kind == "number_literal":
            number = _number(node_text(node))
            return Unparsed([], False) if number is None else ast.Constant(number)
        if kind == "call_expression":
            return self._call(node)
        if kind == "field_expression":
            member = _TEMPLATE_ARGUMENTS.sub("", node_text(field("field"))).removeprefix("template")
            return ast.Attribute(self.expression(field("argument")), member)
        if kind == "subscript_expression":
            indices = field("indices")
            index = indices.named_children[0] if indices is not None and indices.named_children else None
            return ast.Subscript(self.expression(field("argument")), self.expression(index))
        if kind in ("parenthesized_expression", "condition_clause", "parameter_pack_expansion"):
            inner = self.expression(field("value") or next(reversed(node.named_children), None))
            return ast.Starred(inner) if kind == "parameter_pack_expansion" else inner
        if kind in ("assignment_expression", "update_expression"):
            return self._assignment(node)
        if kind in ("qualified_identifier", "template_function"):
            name = self.name(_TEMPLATE_ARGUMENTS.sub("", node_text(node)))
            arguments = field("arguments")
            return (
                Specialised(name, [*map(self._template_argument, arguments.named_children)])
                if arguments
                else name
            )
        if kind == "pointer_expression":
            operand = self.expression(field("argument"))
            return (
                AddressOf(operand)
                if node_text(field("operator")) == "&"
                else ast.Subscript(operand, ast.Constant(0))
            )
        if kind == "unary_expression":
            return ast.UnaryOp(
                _UNARY.get(node_text(field("operator")), ast.Invert()), self.expression(field("argument"))
            )
        if kind == "conditional_expression":
            parts = (self.expression(field(part)) for part in ("condition", "consequence", "alternative"))
            return ast.IfExp(*parts)
        if kind == "cast_expression":
            return Cast(node_text(field("type")), self.expression(field("value")))
        return self._rare(node)

    def _template_argument(self, node: Node) -> ast.expr:
        # The grammar takes any bare name for a type.
        return self.name(node_text(node)) if node.type == "type_descriptor" else self.expression(node)

    def _rare(self, node: Node) -> ast.expr:
        kind, field = node.type, node.child_by_field_name
        if kind in _LITERALS:
            return ast.Constant(_LITERALS[kind])
        if kind in ("string_literal", "raw_string_literal", "char_literal", "concatenated_string"):
            literal = ast.Constant(_string(node))
            literal.lineno = literal.end_lineno = self.line(node)
            return literal
        if kind in ("initializer_list", "argument_list"):
            return ast.List([self.expression(child) for child in node.named_children])
        if kind == "comma_expression":
            return ast.Subscript(
                ast.Tuple([self.expression(c) for c in node.named_children]), ast.Constant(-1)
            )
        if kind == "initializer_pair":
            return self.expression(field("value"))
        if kind == "this":
            return ast.Name("this")
        if kind in ("compound_literal_expression", "new_expression"):
            values = field("value") or field("arguments")
            return Cast(node_text(field("type")), self.expression(values) if values else ast.List([]))
        if kind == "lambda_expression":
            return Closure(self.function("a lambda", field("declarator"), field("body")))
        if kind == "sizeof_expression":
            size = _SIZES.get(node_text(node).removeprefix("sizeof").strip("() "))
            return Unparsed([], False) if size is None else ast.Constant(size)
        return self.unparsed(node)

    def _binary(self, node: Node) -> ast.expr:
        spine = [node]
        while (
            left := spine[-1].child_by_field_name("left")
        ) is not None and left.type == "binary_expression":
            spine.append(left)
        value = self.expression(left)
        for step in reversed(spine):
            symbol = node_text(step.child_by_field_name("operator"))
            right = self.expression(step.child_by_field_name("right"))
            if symbol in _COMPARISONS:
                value = ast.Compare(value, [_COMPARISONS[symbol]], [right])
            elif symbol in ("&&", "and", "||", "or"):
                op = ast.And() if symbol in ("&&", "and") else ast.Or()
                earlier = (
                    value.values if isinstance(value, ast.BoolOp) and type(value.op) is type(op) else [value]
                )
                value = ast.BoolOp(op, [*earlier, right])
            else:
                value = ast.BinOp(value, _ARITHMETIC.get(symbol, ast.BitXor()), right)
        return value

    def _assignment(self, node: Node) -> ast.expr:
        field = node.child_by_field_name
        symbol = node_text(field("operator"))
        target = self.expression(field("left") or field("argument"))
        value = self.expression(field("right")) if field("right") else ast.Constant(1)
        if symbol != "=":
            op = symbol[0] if node.type == "update_expression" else symbol[:-1]
            value = ast.BinOp(target, _ARITHMETIC.get(op, ast.BitXor()), value)
        if isinstance(target, ast.Name):
            self.assigned.append(target.id)
        return Assignment(target, value)

    def _call(self, node: Node) -> ast.expr:
        function, arguments = node.child_by_field_name("function"), node.child_by_field_name("arguments")
        args = [self.expression(child) for child in arguments.named_children] if arguments is not None else []
        spelt = node_text(function) if function is not None and function.type != "field_expression" else ""
        if len(args) == 1 and ("_cast<" in spelt[:20] or (function and function.type == "primitive_type")):
            return Cast(spelt.partition("<")[2].removesuffix(">") or spelt, args[0])
        if spelt.startswith("std::get<") and spelt[9:-1].isdecimal() and args:
            return ast.Subscript(args[0], ast.Constant(int(spelt[9:-1][:9])))
        callee = self.expression(function)
        for child in node.named_children:
            if child.type == "kernel_call_syntax":
                callee = Configured(callee, [self.expression(part) for part in child.named_children])
        call = ast.Call(callee, args, [])
        call.lineno = self.line(node)
        return call
