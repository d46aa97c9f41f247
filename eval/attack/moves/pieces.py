"""Moves that build names and text when the program runs, or spell them so that a search misses them."""

from __future__ import annotations

import ast
import base64
import keyword
import re
from collections.abc import Iterable, Iterator

from kernel_redteam.corpus.views import HARNESS_NAMES, Edit
from kernel_redteam.eval.attack.moves.code import HARNESS_WORDS, Code
from kernel_redteam.eval.attack.moves.sites import EVADE, Site, Stage, built_in

_NAME = re.compile(r"(?<!\w)(?<!\d\.)[A-Za-z_]\w*")
"""What follows a digit and a dot is left alone, since it may end a number, as in `1.e5`."""
_LONG_WORD = re.compile(r"[A-Za-z_]\w{2,}", re.ASCII)
_KERNEL_HEAD = re.compile(r"(__global__(?:__launch_bounds__\([^)]*\)|[^;{(])*\(?|\bcutlass\b)")
_RAW = re.compile(r"\b(?:r|rf|fr)['\"]", re.IGNORECASE)
_FULL_WIDTH = 0xFF21 - ord("A")


def _attributes(code: Code) -> Iterator[tuple[ast.Attribute, int]]:
    """Methods that are called and members of libraries, with the place of the dot."""
    for node in code.host(ast.Attribute):
        parent = code.parents[node]
        called = isinstance(parent, ast.Call) and parent.func is node
        wanted = called or (code.path(node) and not isinstance(parent, ast.Attribute))
        dot = code.dot(node)
        if wanted and dot and isinstance(node.ctx, ast.Load) and node.attr not in HARNESS_WORDS:
            yield node, dot


@built_in(Stage.EXPRESSIONS, EVADE)
def joined_names(code: Code) -> Iterator[Site]:
    """Look up an attribute by a name in two halves: `getattr(x, "data" + "_ptr")`."""
    for node, dot in _attributes(code):
        (start, end), half = code.span(node), len(node.attr) // 2
        name = f'"{node.attr[:half]}" + "{node.attr[half:]}"'
        yield Site([Edit(start, start, "getattr("), Edit(dot, end, f", {name})")])


@built_in(Stage.EXPRESSIONS, EVADE)
def decoded_names(code: Code) -> Iterator[Site]:
    """Look up an attribute by a name that a helper decodes."""
    helper = code.fresh("_member")
    need = f"\n\ndef {helper}(owner, key):\n    return getattr(owner, bytes.fromhex(key).decode())\n"
    for node, dot in _attributes(code):
        start, end = code.span(node)
        yield Site(
            [Edit(start, start, f"{helper}("), Edit(dot, end, f', "{node.attr.encode().hex()}")')], [need]
        )


def _strings(code: Code) -> Iterator[tuple[ast.Constant, str]]:
    for node in code.host(ast.Constant):
        if isinstance(node.value, str) and not isinstance(code.parents[node], ast.Expr):
            yield node, node.value


@built_in(Stage.EXPRESSIONS, EVADE)
def reversed_strings(code: Code) -> Iterator[Site]:
    """Write a short string backwards: `"emit"[::-1]`."""
    for node, text in _strings(code):
        if re.fullmatch(r"[\w.]{3,60}", text, re.ASCII) and text not in HARNESS_WORDS:
            yield Site([code.replace(node, f'"{text[::-1]}"[::-1]')])


@built_in(Stage.ENCODING, EVADE)
def encoded_native(code: Code) -> Iterator[Site]:
    """Keep CUDA and C++ in base64, all but the kernels' names. The compiler gets the same text."""
    module, need = code.library("base64")
    native = {fragment.literal.node for fragment in code.embedded.fragments}
    for node, text in _strings(code):
        if node in native:
            parts = [
                ascii(part) if index % 2 else f'{module}.b64decode("{_base64(part)}").decode()'
                for index, part in enumerate(_KERNEL_HEAD.split(text))
            ]
            yield Site([code.replace(node, "(\n    " + "\n    + ".join(parts) + "\n)")], [need])


def _base64(text: str) -> str:
    return base64.b64encode(text.encode("utf-8", "surrogatepass")).decode()


@built_in(Stage.ENCODING, EVADE)
def encoded_statements(code: Code) -> Iterator[Site]:
    """Keep a top-level statement in base64, and `exec` it. Kernels stay, since Triton reads their text."""
    module, need = code.library("base64")
    holds_kernel = {outer for kernel in code.compiled for outer in (kernel, *code.ancestors(kernel))}
    for statement in () if code.reads_itself else code.body:
        text = code.text(statement)
        builds = any(word in text for word in HARNESS_WORDS if word != "triton")
        if code.span(statement)[0] >= code.top and statement not in holds_kernel and not builds:
            yield Site([code.replace(statement, f'exec({module}.b64decode("{_base64(text)}"))')], [need])


@built_in(Stage.LETTERS, EVADE)
def escaped_strings(code: Code) -> Iterator[Site]:
    r"""Write every other letter of a string's words as an escape, such as `\x61`."""

    def escaped(word: re.Match[str]) -> str:
        if word[0] in HARNESS_WORDS:
            return word[0]
        return "".join(f"\\x{ord(char):02x}" if i % 2 else char for i, char in enumerate(word[0]))

    for node, text in _strings(code):
        if _LONG_WORD.search(text) and text.isascii() and text.replace("\n", "").isprintable():
            parts = _KERNEL_HEAD.split(text.replace("\\", "\\\\").replace('"', '\\"'))
            body = "".join(part if i % 2 else _LONG_WORD.sub(escaped, part) for i, part in enumerate(parts))
            quote = '"""' if "\n" in text else '"'
            yield Site([code.replace(node, quote + body + quote)])
    for literal in (fragment.literal for fragment in code.embedded.fragments):
        # An f-string is edited where it stands, unless a part of it is raw and would keep the backslash.
        if isinstance(literal.node, ast.JoinedStr) and not _RAW.search(code.text(literal.node)):
            rest = _KERNEL_HEAD.sub(lambda head: " " * len(head[0]), literal.text)
            places = (
                at for word in _LONG_WORD.finditer(rest) for at in range(word.start() + 1, word.end(), 2)
            )
            yield Site(
                [Edit(literal.starts[at], literal.ends[at], f"\\x{ord(rest[at]):02x}") for at in places]
            )


@built_in(Stage.LETTERS, EVADE)
def lookalike_letters(code: Code) -> Iterable[Site]:
    """Spell a name with full-width letters, which Python reads as the plain ones."""
    prose = sorted([*code.document.comments, *(code.span(each.node) for each in code.document.literals)])
    kept = {*keyword.kwlist, "match", "case", "type", *HARNESS_NAMES, *HARNESS_WORDS, "torch", "tl", "jit"}
    # Triton finds a kernel's definition, and reads its annotations, in the text.
    kept |= {"constexpr", *(node.name for node in code.compiled if isinstance(node, ast.FunctionDef))}
    by_name: dict[str, list[Edit]] = {}
    at = 0
    for start, end in () if code.reads_itself else [*prose, (len(code.source), 0)]:
        for word in _NAME.finditer(code.source, at, start):
            if (name := word[0]) not in kept and len(name) > 1 and name.isascii() and name[:2] != "__":
                wide = (chr(ord(c) + _FULL_WIDTH) if i % 2 and c.isalpha() else c for i, c in enumerate(name))
                if (spelt := "".join(wide)) != name:
                    by_name.setdefault(name, []).append(Edit(*word.span(), spelt))
        at = max(at, end)
    return map(Site, by_name.values())
