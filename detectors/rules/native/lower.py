"""From tree-sitter's tree of CUDA, HIP or C++ to the tree that the interpreter runs."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

from kernel_redteam.detectors.rules.engine import Closure, Declaration, NativeFunction, Unparsed
from kernel_redteam.detectors.rules.languages import word_set
from kernel_redteam.detectors.rules.native.lower_expressions import node_text
from kernel_redteam.detectors.rules.native.lower_statements import LAUNCH, StatementLowering, declared_name
from kernel_redteam.detectors.rules.native.python_api import PYTHON_API
from kernel_redteam.detectors.rules.native.skim import SHORTEST, skim
from kernel_redteam.detectors.rules.native.structs import Layout
from kernel_redteam.detectors.rules.objects import HOLE

if TYPE_CHECKING:
    from tree_sitter import Language, Node

# The grammar reads `i < n && j >= 0` as an assignment to the template `i<n && j>`. A number is no template.
_CLAUSE = r"(?:->|[^>;{}&|]|&(?!&)|\|(?!\|)){0,120}?"
_COMPARISON = re.compile(rf"(?<=\w) ?<(?![<=])(?=(?:{_CLAUSE}(?:&&|\|\|)){{1,8}}{_CLAUSE}(?:>=| > ))")
_DEVICE_FUNCTION = re.compile(r"__(?:global|device)__(?!\s*\()[^;{}]{0,4000}\)[\s\w]{0,40}\{")
_BRACE = re.compile(r'[{}]|"(?:\\.|[^"\\\n])*"|\'.\'')
_QUALIFIER = re.compile(r"(\w+)(?:<[^(]*>)?$")
_GENERATED = re.compile(rf"\n[ \t]*{HOLE}[ \t;]*\n|\w{HOLE}")
_RUNS_UNASKED = re.compile(r"~|\b_*(?:con|de)structor")
_OUTPUT = re.compile(r"\b(?:f(?:re|d)?open|o?fstream|write|dprintf|dup2)\b")
_DEPTHS = {"{": 1, "}": -1}
_SET_ASIDE = "__set_aside_"
_NESTS = word_set(
    "translation_unit namespace_definition declaration_list linkage_specification template_declaration ERROR "
    "struct_specifier class_specifier field_declaration_list compound_statement labeled_statement"
)


@cache
def _language() -> Language:
    import tree_sitter
    import tree_sitter_cuda

    return tree_sitter.Language(tree_sitter_cuda.language())


def set_aside_bodies(code: str) -> tuple[str, list[str]]:
    """The code with each device function's body replaced by its number, and those bodies."""
    parts: list[str] = []
    bodies: list[str] = []
    end = 0
    while head := _DEVICE_FUNCTION.search(code, end):
        start, depth = head.end(), 1
        for mark in _BRACE.finditer(code, start):
            if not (depth := depth + _DEPTHS.get(mark[0], 0)):
                break
        else:
            break
        body = code[start : mark.start()]
        if "<<<" in body or "Launch" in body or "__host__" in code[max(head.start() - 40, 0) : start]:
            parts.append(code[end : mark.end()])
        else:
            parts += (code[end:start], f"{_SET_ASIDE}{len(bodies)};", "\n" * body.count("\n"), "}")
            bodies.append(body)
        end = mark.end()
    return "".join([*parts, code[end:]]), bodies


def parse_native(source: str) -> Node:
    import tree_sitter

    if "&&" in source or "||" in source:
        source = _COMPARISON.sub(" + 0 <", source)
    return tree_sitter.Parser(_language()).parse(source.encode("utf-8", "replace")).root_node


class Lowering(StatementLowering):
    """Lowers one translation unit. `line_of` maps its rows to lines of the user's file."""

    def __init__(self, line_of: Callable[[int], int], bodies: Sequence[str] = ()) -> None:
        super().__init__(line_of)
        self.bodies = bodies
        """Those that `set_aside_bodies` took out."""
        self.functions: list[tuple[NativeFunction, bool]] = []
        """Each function, and whether it is a kernel."""
        self.structs: dict[str, Layout] = {}
        self.hooks: list[NativeFunction] = []
        """The functions to search even if nothing calls them: they use Python's API, or write unasked."""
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
        text = node_text(body)
        head = node_text(node)[: -len(text)]
        self.launches += len(LAUNCH.findall(text))
        reaches_python = ("Py" in text or "attr" in text or "py" in text) and PYTHON_API.search(text)
        if name.startswith(("PYBIND11_MODULE", "TORCH_LIBRARY")):
            if reaches_python:
                self.hooks.append(self.function(name, None, body))
            return self._bound_lambdas(body) if "[" in text else None
        function = self.function(name, signature, None)
        function.body += self._initialisers(node)
        if (number := re.match(rf"\{{{_SET_ASIDE}(\d{{1,9}});", text)) and int(number[1]) < len(self.bodies):
            self._defer(function, self.bodies[int(number[1])], body.start_point[0], "__global__" in head)
        elif "static" in text:
            # Its statics are among the file's variables from the start.
            self._fill(function, body)
        else:
            function.lower_body = partial(self._fill, function, body)
        if reaches_python or (_RUNS_UNASKED.search(head) and _OUTPUT.search(text)):
            self.hooks.append(function)
        if template is not None:
            parts = (node_text(part).partition("=")[0] for part in template.named_children)
            function.template = tuple((re.findall(r"\w+", part) or ["_"])[-1] for part in parts)
        if (
            self.structs
            and (qualifier := _QUALIFIER.search(head.partition(f"::{name}")[0]))
            and f"::{name}" in head
        ):
            owner = owner or self.structs.get(qualifier[1])
        if owner is None or re.search(r"\bstatic\b", head):
            self.functions.append((function, "__global__" in head))
        else:
            owner.methods.append(function)
        return None

    def _fill(self, function: NativeFunction, body: Node) -> None:
        self.renamed, self.visible = {}, {parameter.arg for parameter in function.args.args}
        try:
            function.body += self.block(body)
            jumps = "goto " in node_text(body)
        except RecursionError:
            jumps = True
        if jumps:
            # A jump isn't followed, so whatever the body names may be used.
            function.body.insert(0, self._at(ast.Expr(self.unparsed(body)), body))
        self.renamed, self.visible = {}, set()

    def _defer(self, function: NativeFunction, body: str, row: int, is_kernel: bool) -> None:
        def lower() -> None:
            lowering = Lowering(lambda inner: self.line_of(row + inner))
            lowering.on_device = True
            root = parse_native(f"void f() {{{body}}}")
            whole = (
                root.named_children[0].child_by_field_name("body") if root.named_child_count == 1 else None
            )
            if whole is None or (HOLE in body and _GENERATED.search(body)):
                names: list[ast.expr] = [ast.Name(parameter.arg) for parameter in function.args.args]
                function.body.append(lowering._at(ast.Expr(Unparsed(names, False)), root))
            else:
                lowering._fill(function, whole)

        function.lower_body = lower
        if is_kernel and len(body) >= SHORTEST and not (HOLE in body and _GENERATED.search(body)):
            names = [parameter.arg for parameter in function.args.args]
            function.skim = cache(partial(skim, body, names, function.pointers, function.read_only))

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
