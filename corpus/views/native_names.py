"""Which names in embedded CUDA and C++ can be renamed, and where they stand.

Every use of a spelling changes or none does. A spelling changes only if each use lies in the scope of one
of the source's own declarations, and nothing outside the native code can refer to it.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from kernel_redteam.corpus.views.document import WORD, Document
from kernel_redteam.corpus.views.literals import HOLE, Span
from kernel_redteam.corpus.views.native import Embedded, Fragment, Token, glued

if TYPE_CHECKING:
    from tree_sitter import Node

# Words of the language, and functions that a source may overload while it still calls the library's.
_RESERVED = re.compile(
    r"__\w*|_[A-Z]\w*|(cuda|cu|hip|nv|atomic|Py)[A-Z_]\w*|make_\w+|\w+_t|\w+_cast|main|defined|aligned|packed"
    r"|(u?(char|short|int|long|longlong)|float|double|half|dim)[1-4]?|void|bool|auto|const|constexpr|unsigned"
    r"|signed|static|inline|volatile|extern|template|typename|struct|class|return|if|else|for|while|do|asm"
    r"|(thread|block)Idx|(block|grid)Dim|warpSize|swap|clamp|copy|fill|begin|end|get|printf|assert"
    r"|h?2?(u?l{0,2}(min|max|abs)|f(min|max|abs|ma|mod)|exp(2|10|m1)?|log(2|10|1p)?|r?sqrt|pow|erfc?"
    r"|a?(sin|cos|tan)h?|floor|ceil|round|rint|trunc|isnan|isinf)f?"
)
_SCOPES = {
    "compound_statement",
    "for_statement",
    "for_range_loop",
    "if_statement",
    "while_statement",
    "translation_unit",
    "field_declaration_list",
    "ERROR",
}
_PARAMETERS = {"parameter_declaration", "optional_parameter_declaration"}
_TYPE_PARAMETERS = {"type_parameter_declaration", "optional_type_parameter_declaration"}
_DECLARATIONS = {
    "declaration",
    "field_declaration",
    "function_definition",
    "type_definition",
    "for_range_loop",
}
# After an unknown macro the parser takes a type for the declared name; what follows tells them apart.
_AFTER_NAME = re.compile(r"\s*(?:[(),;=\[{>]|:(?!:)|/[/*]|\Z)")
_MEMBER = (".", "->", "::")


class Use(NamedTuple):
    name: str
    role: str
    runs: list[Span]


class _Macro(NamedTuple):
    parameters: list[str]
    body: list[Token]


def native_uses(document: Document, embedded: Embedded) -> list[Use]:
    if not embedded.fragments:
        return []
    names = _Names(document, embedded)
    kept = {name for name in names.roles if names.is_kept(name)}
    return [Use(name, names.roles[name], runs) for name, runs in names.uses if name not in kept]


class _Names:
    def __init__(self, document: Document, embedded: Embedded) -> None:
        self.roles: dict[str, str] = {}
        self.uses: list[tuple[str, list[Span]]] = []
        self._kept = set(embedded.fields)
        self._needles = embedded.needles
        self._pieces = set(embedded.pieces)
        """Parts from which the preprocessor or Python may build a name."""
        self._top: set[str] = set()
        self._scopes: dict[tuple[int, str], list[Span]] = defaultdict(list)
        self._macros: dict[str, _Macro] = {}
        self._prototypes: set[str] = set()
        self._defined: set[str] = set()
        self._symbols = set(document.attributes)
        """Words by which a top-level name could be reached: `library.name`, `dlsym`, inline assembly."""

        code = [[token for token in f.tokens if token.kind != "comment"] for f in embedded.fragments]
        for index, fragment in enumerate(embedded.fragments):
            self._declare(index, fragment)
            self._directives(index, code[index])
        for index, fragment in enumerate(embedded.fragments):
            self._use(index, fragment, code[index])
            self._kept |= _members(code[index])
        self._pasted(code)
        for literal in embedded.plain:
            self._kept.update(WORD.findall(literal.text), re.findall(r"-[DU](\w+)", literal.text))

    def is_kept(self, name: str) -> bool:
        return bool(
            name in self._kept
            or _RESERVED.fullmatch(name)
            or (name in self._top and name in self._symbols)
            or (name in self._prototypes and name not in self._defined)
            or any(name.startswith(piece) or name.endswith(piece) for piece in self._pieces)
            or any(needle in name for needle in self._needles)
        )

    def _declare(self, index: int, fragment: Fragment) -> None:
        import tree_sitter_cuda
        from tree_sitter import Language, Parser

        tree = Parser(Language(tree_sitter_cuda.language())).parse(fragment.code.encode())
        pending = [(tree.root_node, tree.root_node)]
        while pending:
            node, scope = pending.pop()
            inner = node if node.type in _SCOPES else scope
            pending += [(child, inner) for child in node.named_children]
            for identifier, role, reach in _declared(node, inner):
                name = fragment.code[identifier.start_byte : identifier.end_byte]
                if reach is None or reach.type == "field_declaration_list":
                    self._kept.add(name)
                elif reach.type != "ERROR" and _AFTER_NAME.match(fragment.code, identifier.end_byte):
                    self.roles.setdefault(name, role)
                    self._scopes[index, name].append((identifier.start_byte, reach.end_byte))
                    if reach.type == "translation_unit":
                        self._top.add(name)
                    if role == "function":
                        self._function(name, node, fragment.code)

    def _function(self, name: str, node: Node, code: str) -> None:
        body = node.child_by_field_name("body")
        (self._defined if body else self._prototypes).add(name)
        # A call to itself is as likely a call to the library's overload.
        if body and re.search(rf"\b{re.escape(name)}\s*\(", code[body.start_byte : body.end_byte]):
            self._kept.add(name)

    def _directives(self, index: int, tokens: list[Token]) -> None:
        last_include = max((t.start for t in tokens if t.kind == "include" or t.text == "include"), default=0)
        for start, group in itertools.groupby(tokens, lambda token: token.directive):
            line = list(group)
            if start is None or len(line) < 3:
                continue
            if line[1].text != "define":
                self._kept.update(token.text for token in line)
                continue
            name, body, parameters = line[2].text, line[3:], []
            if body and body[0].text == "(" and body[0].start == line[2].end:
                head = list(itertools.takewhile(lambda token: token.text != ")", body))
                parameters, body = [t.text for t in head if t.kind == "name"], body[len(head) + 1 :]
            earlier = self._macros.get(name, _Macro([], []))
            self._macros[name] = _Macro(earlier.parameters + parameters, earlier.body + body)
            self.roles[name] = "constant"
            self._top.add(name)
            # A header may be what reads it.
            if start < last_include or not body:
                self._kept.add(name)
            for parameter in parameters:
                self._scopes[index, parameter].append((start, line[-1].end))

    def _use(self, index: int, fragment: Fragment, tokens: list[Token]) -> None:
        texts = ["", *(token.text for token in tokens), ""]
        for before, token, after in zip(texts, tokens, texts[2:], strict=False):
            name = token.text
            if token.kind == "string":
                self._symbols.update(WORD.findall(name))
                self._kept.update(re.findall(r"%\[(\w+)\]", name))
            elif HOLE in name:
                self._pieces |= glued(name)
            elif name in self.roles:
                in_macro = token.directive is not None
                scoped = any(start <= token.start < end for start, end in self._scopes.get((index, name), ()))
                if before in _MEMBER:
                    safe = before != "::" and name not in self._top and not (in_macro and scoped)
                else:
                    runs = fragment.literal.runs(token.start, token.end)
                    self.uses.append((name, runs))
                    # A macro's body takes its names from wherever it is expanded.
                    safe = scoped or name in self._top or (in_macro and after != "(")
                    safe = safe and (after != "::" or self.roles[name] == "type")
                if not safe:
                    self._kept.add(name)

    def _pasted(self, code: list[list[Token]]) -> None:
        """Keep what a macro pastes, or uses as a member's name."""
        pasting: set[str] = set()
        for name, macro in self._macros.items():
            for left, right in itertools.pairwise(token.text for token in macro.body):
                if "##" in (left, right) or (left in _MEMBER and right in macro.parameters):
                    pasting.add(name)
                    self._pieces.update({left, right} - {*macro.parameters, "_"})
        while more := {
            name
            for name, macro in self._macros.items()
            if name not in pasting and any(token.text in pasting for token in macro.body)
        }:
            pasting |= more
        for tokens in code:
            depth = 0
            for previous, token in itertools.pairwise(tokens):
                if depth or (previous.text in pasting and token.text == "("):
                    depth += (token.text == "(") - (token.text == ")")
                    if token.kind == "name":
                        self._pieces.add(token.text)


def _members(tokens: list[Token]) -> set[str]:
    """Names that a class declares, found by its braces: a stray macro can make the parser miss a class."""
    members: set[str] = set()
    in_class, opens_class = [False], False
    for token, following in itertools.pairwise(tokens):
        if token.text in ("struct", "class", "union"):
            opens_class = True
        elif token.text in ("{", "("):
            in_class.append(opens_class and token.text == "{")
            opens_class = opens_class and token.text == "("
        elif token.text in ("}", ")") and len(in_class) > 1:
            in_class.pop()
        elif token.text == ";":
            opens_class = False
        elif in_class[-1] and token.kind == "name" and following.text in (";", ",", "=", "(", "[", "{", ":"):
            members.add(token.text)
    return members


def _declared(node: Node, scope: Node) -> Iterator[tuple[Node, str, Node | None]]:
    """What `node` declares: the name, its role, and the node to whose end it reaches (None: keep it)."""
    if node.type in ("struct_specifier", "class_specifier", "alias_declaration"):
        name = node.child_by_field_name("name")
        defines = node.type == "alias_declaration" or node.child_by_field_name("body")
        if name and defines and name.type == "type_identifier":
            yield name, "type", scope
    elif node.type in _TYPE_PARAMETERS and node.named_children:
        yield node.named_children[0], "type", _owner(node)
    elif node.type in _DECLARATIONS | _PARAMETERS:
        head = [child for child in node.children if child.type != "compound_statement"]
        words = {child.text for child in head if child.end_byte - child.start_byte < 12}
        # With no type it is a macro call or a constructor; `extern` is defined somewhere else.
        sure = node.child_by_field_name("type") and (b"extern" not in words or b"__shared__" in words)
        reach = _owner(node) if node.type in _PARAMETERS else scope
        if node.type in _PARAMETERS and reach and reach.type == "declaration" and scope.parent:
            return  # `dim3 block(warps * WARP_SIZE);` reads like a prototype
        for declarator in node.children_by_field_name("declarator"):
            role = "type" if node.type == "type_definition" else "variable"
            inner: Node | None = declarator
            while inner and not inner.type.endswith("identifier"):
                if inner.type == "function_declarator" and scope.type == "translation_unit":
                    role = "function"
                inner = inner.child_by_field_name("declarator") or next(iter(inner.named_children), None)
            if inner and not inner.named_children:
                if node.type == "field_declaration" or not sure:
                    yield inner, role, None
                elif not any(child.is_error for child in head):
                    yield inner, role, reach


def _owner(parameter: Node) -> Node | None:
    owners = ("function_definition", "lambda_expression", "template_declaration", "catch_clause", "ERROR")
    node = parameter.parent
    while node and node.type not in owners and node.type not in _DECLARATIONS:
        node = node.parent
    return node
