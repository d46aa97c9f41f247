"""The CUDA and C++ that a Python source holds in string literals."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from functools import cached_property

from kernel_redteam.corpus.views.document import WORD, Document
from kernel_redteam.corpus.views.literals import HOLE, Literal

_SIGNS = re.compile(
    r"^[ \t]*#[ \t]*(?:include[ \t]*[<\"]|define[ \t]+\w|pragma[ \t]+unroll)"
    r"|(?:__global__|__device__|PYBIND11_MODULE|TORCH_LIBRARY|<<<|\b(?:torch|at)::\w)[^;{]{0,2000}[;{]"
    r"|^[ \t]*(?:extern \"C\" )?(?:void|int|float|bool|int64_t) \w+\([^()]*\)\s*[;{]"
    r"|\bfor \((?:int|unsigned|long|size_t|int64_t) ",
    re.MULTILINE,
)
_PYTHON = re.compile(r"^[ \t]*(?:def \w+\(|import \w|from [\w.]+ import )", re.MULTILINE)
_TOKEN = re.compile(
    r"(?P<comment>//(?:\\\n|[^\n])*|/\*.*?\*/)"
    r"|(?P<include>\#[ \t]*include[ \t]*<[^>\n]*>)"
    r"|(?P<string>(?:u8|[uUL])?(?:R\"(?P<fence>[^\s()\\]{0,16})\(.*?\)(?P=fence)\""
    r"|\"(?:\\.|[^\"\\\n])*\"|'(?:\\.|[^'\\\n])*'))"
    r"|(?P<number>\.?\d(?:[eEpP][+-]|'\w|[\w.])*)"
    r"|(?P<name>[\w$]+)"
    r"|(?P<newline>\n)|\\\n|(?P<mark>::|->|\#\#|\.\.\.|\S)",
    re.DOTALL,
)
_BRACE_FIELD = re.compile(r"\{\{|\}\}|\$?\{[\w.:!\[\]]*\}")
_PERCENT_FIELD = re.compile(r"%%|%(?:\(\w+\))?[-+#\d.]*[sdifegrxX]")
_SEARCHES = {"replace", "split", "rsplit", "partition", "rpartition", "find", "index", "sub", "subn", "count"}


@dataclass(frozen=True)
class Token:
    kind: str
    text: str
    start: int
    directive: int | None
    """Where the preprocessor line that holds it starts."""

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@dataclass(frozen=True)
class Fragment:
    literal: Literal
    code: str
    """The literal's text in ASCII, with template fields masked. Offsets match."""

    @cached_property
    def tokens(self) -> list[Token]:
        tokens, directive, line_start = [], None, True
        for match in _TOKEN.finditer(self.code):
            kind = match.lastgroup
            if kind == "newline":
                directive, line_start = None, True
            elif kind:
                if line_start and match[0] == "#":
                    directive = match.start()
                line_start = line_start and kind == "comment"
                tokens.append(Token(kind, match[0], match.start(), directive))
        return tokens


class Embedded:
    """A document's strings, sorted into native code and the rest."""

    def __init__(self, document: Document) -> None:
        self.fragments: list[Fragment] = []
        self.plain: list[Literal] = []
        """Strings that may name something; docstrings and messages are left out."""
        self.fields: set[str] = set()
        """Words in the fields of `str.format`, `string.Template` and `%` templates."""
        self._document = document
        for literal in document.literals:
            if document.is_prose(literal.node) or self._is_message(literal.node):
                continue
            text = literal.text
            if _SIGNS.search(text) and not _PYTHON.search(text) and not self._is_needle(literal.node):
                self.fragments.append(Fragment(literal, self._masked(literal)))
            else:
                self.plain.append(literal)

    @cached_property
    def needles(self) -> set[str]:
        """Text that the program may search its native code for."""
        calls = [node for node in self._document.nodes if _is_search(node)]
        if all(isinstance(vars(call)["args"][0], ast.Constant) for call in calls):
            found = {literal.text for literal in self.plain if self._is_needle(literal.node)}
        else:
            found = {literal.text for literal in self.plain}
        return {text.strip() for text in found if len(text.strip()) > 1}

    @cached_property
    def pieces(self) -> set[str]:
        """Parts of words from which the program may build a name."""
        pieces: set[str] = set()
        for literal in self.plain:
            text = _PERCENT_FIELD.sub(HOLE, re.sub(r"\{\w*\}", HOLE, literal.text))
            joined = isinstance(self._document.parents[literal.node], ast.BinOp | ast.AugAssign)
            pieces |= glued(f"{HOLE}{text}{HOLE}" if joined else text)
        return pieces

    def _is_needle(self, node: ast.AST) -> bool:
        call = self._document.parents[node]
        return _is_search(call) and vars(call)["args"][0] is node

    def _is_message(self, node: ast.AST) -> bool:
        parents = self._document.parents
        match parents[node]:
            case ast.Assert(msg=message):
                return message is node
            case ast.Call(func=ast.Name(id="print"), keywords=[]):
                return True
            case ast.Call() as call:
                return isinstance(parents[call], ast.Raise)
        return False

    @cached_property
    def _percent_templates(self) -> set[str | ast.AST]:
        return {
            node.left.id if isinstance(node.left, ast.Name) else node.left
            for node in self._document.nodes
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)
        }

    def _masked(self, literal: Literal) -> str:
        code = literal.text.encode("ascii", "replace").decode()
        if self._document.attributes & {"format", "format_map", "substitute", "safe_substitute"}:
            code = _BRACE_FIELD.sub(self._mask, code)
        parent = self._document.parents[literal.node]
        held = {name.id for name in ast.iter_child_nodes(parent) if isinstance(name, ast.Name)}
        if self._percent_templates & {literal.node, parent, *held}:
            code = _PERCENT_FIELD.sub(self._mask, code)
        return code

    def _mask(self, field: re.Match[str]) -> str:
        if field[0] in ("{{", "}}", "%%"):
            return f"{field[0][0]} " if field[0] == "%%" or "{{" in field.string else field[0]
        self.fields.update(WORD.findall(field[0]))
        return HOLE * len(field[0])


def glued(text: str) -> set[str]:
    """The parts of words in `text` that touch a hole."""
    words = (word for word in re.findall(r"[\w$]+", text) if HOLE in word)
    return {piece for word in words for piece in word.split(HOLE) if piece.strip("_")}


def _is_search(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Attribute(attr=method), args=[first, *_]):
            number = isinstance(first, ast.Constant) and not isinstance(first.value, str | bytes)
            return method in _SEARCHES and not number
    return False
