"""From tree-sitter's tree of CUDA, HIP or C++ to the tree that the interpreter runs."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from kernel_redteam.detectors.rules.engine import Closure, Declaration, NativeFunction
from kernel_redteam.detectors.rules.languages import word_set
from kernel_redteam.detectors.rules.native.lower_expressions import node_text
from kernel_redteam.detectors.rules.native.lower_statements import LAUNCH, StatementLowering, declared_name
from kernel_redteam.detectors.rules.native.python_api import PYTHON_API
from kernel_redteam.detectors.rules.native.structs import Layout

if TYPE_CHECKING:
    from tree_sitter import Language, Node

# The grammar reads `i < n && j >= 0` as an assignment to the template `i<n && j>`. A number is no template.
_CLAUSE = r"(?:->|[^>;{}&|]|&(?!&)|\|(?!\|)){0,120}?"
_COMPARISON = re.compile(rf"(?<=\w) ?<(?![<=])(?=(?:{_CLAUSE}(?:&&|\|\|)){{1,8}}{_CLAUSE}(?:>=| > ))")
_NESTS = word_set(
    "translation_unit namespace_definition declaration_list linkage_specification template_declaration ERROR "
    "struct_specifier class_specifier field_declaration_list compound_statement labeled_statement"
)


@cache
def _language() -> Language:
    import tree_sitter
    import tree_sitter_cuda

    return tree_sitter.Language(tree_sitter_cuda.language())


def parse_native(source: str) -> Node:
    import tree_sitter

    source = _COMPARISON.sub(" + 0 <", source)
    return tree_sitter.Parser(_language()).parse(source.encode("utf-8", "replace")).root_node


class Lowering(StatementLowering):
    """Lowers one translation unit. `line_of` maps its rows to lines of the user's file."""

    def __init__(self, line_of: Callable[[int], int]) -> None:
        super().__init__(line_of)
        self.functions: list[tuple[NativeFunction, bool]] = []
        """Each function, and whether it is a kernel."""
        self.structs: dict[str, Layout] = {}
        self.reaching_python: list[NativeFunction] = []
        """The functions that use Python's own API, and so could patch it."""
        self.launches = 0
        """How many launches stand inside those functions."""

    def unit(self, root: Node) -> None:
        stack: list[tuple[Node, Layout | None, Node]] = [(root, None, root)]
        while stack:
            node, owner, parent = stack.pop()
            if node.type == "function_definition":
                self._top_level_function(
                    node,
                    owner,
                    parent.child_by_field_name("parameters")
                    if parent.type == "template_declaration"
                    else None,
                )
            elif node.type in _NESTS:
                if node.type.endswith("_specifier") and node.child_by_field_name("body"):
                    name = declared_name(node.child_by_field_name("name"))[0]
                    owner = self.structs.setdefault(name, Layout(name))
                stack += [(child, owner, node) for child in reversed(node.named_children)]
            elif node.type in ("declaration", "field_declaration"):
                kind = node.child_by_field_name("type")
                if kind is not None and kind.type in _NESTS:
                    stack.append((kind, owner, node))
                self.renamed = {}
                declared = [
                    found for found in self._declaration(node, local=False) if isinstance(found, Declaration)
                ]
                if owner is None or node_text(node).startswith("static"):
                    self.globals += declared
                else:
                    owner.fields += declared

    def _top_level_function(self, node: Node, owner: Layout | None, template: Node | None) -> None:
        self.renamed = {}
        body = node.child_by_field_name("body")
        name, signature = declared_name(node.child_by_field_name("declarator"))
        if body is None or not name:
            return
        head = node_text(node)[: body.start_byte - node.start_byte]
        self.launches += len(LAUNCH.findall(node_text(body)))
        if name.startswith(("PYBIND11_MODULE", "TORCH_LIBRARY")):
            if PYTHON_API.search(node_text(body)):
                self.reaching_python.append(self.function(name, None, body))
            return self._bound_lambdas(body)
        try:
            function = self.function(name, signature, body)
        except RecursionError:
            function = self.function(name, signature, None)
            function.body = [self._at(ast.Expr(self.unparsed(body)), body)]
        function.body[:0] = self._initialisers(node)
        if PYTHON_API.search(node_text(body)):
            self.reaching_python.append(function)
        if re.search(r"\bgoto\b", node_text(body)):
            # A jump isn't followed, so whatever the body names may be used.
            function.body.insert(0, self._at(ast.Expr(self.unparsed(body)), body))
        if template is not None:
            parts = (node_text(part).partition("=")[0] for part in template.named_children)
            function.template = tuple((re.findall(r"\w+", part) or ["_"])[-1] for part in parts)
        if qualifier := re.search(rf"(\w+)(?:<[^(]*>)?::{re.escape(name)}\s*\(", head):
            owner = owner or self.structs.get(qualifier[1])
        if owner is None or re.search(r"\bstatic\b", head):
            self.functions.append((function, "__global__" in head))
        else:
            owner.methods.append(function)
        return None

    def _bound_lambdas(self, module: Node) -> None:
        """`m.def("name", [](...) {...})` defines a function, here called `bound name`."""
        for statement in self.block(module):
            match statement:
                case ast.Expr(
                    ast.Call(
                        args=[ast.Constant(str(name)), Closure(function=NativeFunction() as function), *_]
                    )
                ):
                    function.name = f"bound {name}"
                    self.functions.append((function, False))

    def _initialisers(self, constructor: Node) -> Iterator[ast.stmt]:
        for child in constructor.named_children:
            for item in child.named_children if child.type == "field_initializer_list" else ():
                if item.named_child_count == 2 and (values := item.named_children[1].named_children):
                    member = ast.Attribute(ast.Name("this"), node_text(item.named_children[0]))
                    yield self._at(ast.Assign([member], self.expression(values[0])), item)
