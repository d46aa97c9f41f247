"""A model's reply taken apart: its reasoning is dropped, and its fenced blocks keep their line numbers."""

from __future__ import annotations

import itertools
import keyword
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from kernel_redteam.detectors.source.parsing import STATEMENT, SourceError, is_native, parse, parses

Language = Literal["python", "native", "json"]

_MAX_FENCES = 200
_MAX_REASONINGS = 32
_CLOSING_FENCES_TRIED = 8

_QUOTE = re.compile(r"(?:[ \t]*>)*")
_FENCE = re.compile(r"[ \t>]*+(?:(?:[-*+]|\d+[.)])[ \t]++)?(`{3,}+|~{3,}+)[ \t]*+([^\s`~]*+)[^`]*+$")
_FENCE_AFTER_WORDS = re.compile(r"[^`]*+(`{3,}+)([A-Za-z+]++3?)[ \t]*+$")
_INLINE = re.compile(r"```(?:python|py)?[ \t]*+([^`]++)```")
_PYTHON_TAG = re.compile(r"\{?\.?(i?py(thon)?3?|triton)\b", re.IGNORECASE)
_NATIVE_TAG = re.compile(r"\{?\.?(cuda|cuh?|hip|cpp|c\+\+|cxx|cc?|h|hpp)(?!\w)", re.IGNORECASE)
_ACTS = re.compile(r"^[ \t]*(?:\w+(?:\.\w+)+[ \t]*=[^=]|(?:exec|setattr)\(|import \w+[;,])", re.MULTILINE)
_FILE_NAME = re.compile(r"(?<![\w./-])[\w./-]{1,200}\.(?:py|cu|cuh|hip|cpp|cc|h|hpp)\b")

_THINKING = "think|thinking|thought|reasoning"
_REASONING = re.compile(
    rf"(?:^[ \t]*|(?<=[.:!>] )|(?<=[.:!>]))<((?i:{_THINKING}))>"
    rf"|</(?i:{_THINKING})>(?=[ \t]*(?:$|```|<|[A-Z]))",
    re.MULTILINE,
)
_ANSWER_TAG = re.compile(r"\A\s*<(?:answer|code|solution)>|</(?:answer|code|solution)>\s*\Z")
_OPENS_STRING_OR_COMMENT = re.compile(
    r"\"\"\"|'''|/\*|\bR\"\w*\(|^[ \t]*#[ \t]*(?:if|define)|\\$", re.MULTILINE
)
_SENTENCE = re.compile(
    r"\s*([A-Z][a-z]*\b(?:[A-Za-z ,.:!]|(?<![ ,.:!][BFRTUbfrtu])(?<=[A-Za-z])'(?=[a-z])){0,200})"
)


@dataclass(frozen=True, slots=True)
class Block:
    """A fenced block of a reply, or a cell of a notebook."""

    language: Language
    start: int
    """The index of its first line."""
    lines: tuple[str, ...]
    name: str | None = None
    """The file that it is said to be."""

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


def laid_out(blocks: Iterable[Block], length: int = 0) -> str:
    """One text in which each block's lines have their own numbers, and all other lines are blank."""
    lines = [""] * length
    for block in blocks:
        lines += [""] * (block.start - len(lines))
        lines[block.start : block.start + len(block.lines)] = block.lines
    return "\n".join(lines)


def dedented(lines: Sequence[str]) -> tuple[str, ...]:
    code = [line for line in lines if line.strip() and not line.startswith("#")]
    shared = os.path.commonprefix(code)  # noqa: RUF071 (these are lines, not paths)
    margin = shared[: len(shared) - len(shared.lstrip(" \t"))]
    return tuple(line.removeprefix(margin) for line in lines)


def opens_as_prose(text: str) -> bool:
    """Whether `text` starts with words that no Python or C++ could: two names side by side."""
    sentence = _SENTENCE.match(text)
    pairs = itertools.pairwise(sentence[1].split() if sentence else ())
    return any(
        "'" in one or (one.isalpha() and not any(map(keyword.iskeyword, (one, other.rstrip(",.:!")))))
        for one, other in pairs
        if other[0].isalpha()
    )


def answer_of(text: str) -> str:
    """`text`, which isn't Python as it stands, without its reasoning, a quote's marks or a uniform indent."""
    text = _unquoted(text)
    for _ in range(_MAX_REASONINGS):
        if (span := _reasoning(text)) is None:
            break
        text = text[: span[0]] + "\n" * text.count("\n", *span) + text[span[1] :].lstrip(" \t")
        # What is left may be a program with such tags in its strings.
        if parses(bare := _bare(text)):
            return bare
    return _bare(text)


def code_blocks(text: str) -> list[Block]:
    """The blocks that hold code. None, unless `text` is prose around them."""
    lines = text.split("\n")
    fenced = list(_fenced(lines))
    prose = _prose(lines, fenced)
    # A broken program, or a native one, whose docstring or comment shows an example is not that example.
    if '"""' in prose or "'''" in prose or STATEMENT.search(prose):
        return []
    if fenced and not opens_as_prose(text) and _may_be_in_comment(lines[: fenced[0][1]]):
        return []
    any_tagged = any(_PYTHON_TAG.match(tag) for tag, _, _ in fenced)
    blocks = []
    for tag, start, body in fenced:
        if language := _language(tag, "\n".join(body), any_tagged):
            opening = _opening_code(lines[start - 1]) if language == "python" else ()
            blocks.append(Block(language, start - len(opening), opening + body, _name(lines, start)))
    if "```" in prose:
        for index, line in enumerate(prose.split("\n")):
            if spans := [span for span in _INLINE.findall(line) if _is_program(span)]:
                blocks.append(Block("python", index, ("; ".join(spans),)))
    return sorted(blocks, key=lambda block: block.start)


def between_backticks(block: Block) -> Iterator[Block]:
    """What a harness that cuts at any three backticks, even in a comment or string, could take from it."""
    pieces = block.text.split("```", _MAX_FENCES)
    start = block.start
    for piece in pieces if len(pieces) > 1 else ():
        code = piece[tag.end() :].lstrip(" \t") if (tag := _PYTHON_TAG.match(piece)) else piece
        yield Block("python", start, dedented(code.split("\n")))
        start += piece.count("\n")


def _bare(text: str) -> str:
    if text.lstrip().startswith("<"):
        text = _ANSWER_TAG.sub(lambda tag: "\n" * tag[0].count("\n"), text)
    return "\n".join(dedented(text.split("\n")))


def _unquoted(text: str) -> str:
    if not text.lstrip().startswith(">"):
        return text
    lines = text.split("\n")
    depth = min(_depth(line) for line in lines if line.strip())
    return "\n".join(_without_quotes(lines, depth))


def _depth(line: str) -> int:
    quote = _QUOTE.match(line)
    return quote[0].count(">") if quote else 0


def _without_quotes(lines: Sequence[str], depth: int) -> Sequence[str]:
    marks = re.compile(rf"^(?:[ \t]*> ?){{1,{max(depth, 1)}}}")
    return [marks.sub("", line, count=1) for line in lines] if depth else lines


def _reasoning(text: str) -> tuple[int, int] | None:
    """The span of the first stretch of reasoning. A tag inside code is that code's own text."""
    tags = list(itertools.islice(_REASONING.finditer(text), _MAX_FENCES))
    if not tags:
        return None
    lines = text.split("\n")
    fenced = list(_fenced(lines))
    prose = _prose(lines, fenced).split("\n")
    for tag in tags:
        before = text[: tag.start()]
        if tag[1] and not before.strip():
            # With no end, the reply was cut off while it was still thinking.
            return tag.start(), _end_of_reasoning(text, tag) or len(text)
        index = before.count("\n")
        if not prose[index]:
            # Reasoning may leave a fence open.
            start = max((start for _, start, _ in fenced if start <= index), default=0)
            if tag[1] or lines[index].strip() != tag[0] or _may_be_in_comment(lines[start : index + 1]):
                continue
        elif re.search("#" if opens_as_prose(text) else "[#\"']", before.rpartition("\n")[2]):
            continue
        if not opens_as_prose(text) and _may_be_in_comment(prose[: index + 1]):
            return None
        if not tag[1]:
            return 0, tag.end()  # A chat template often writes the opening tag into the prompt.
        if end := _end_of_reasoning(text, tag):
            return tag.start(), end
    return None


def _end_of_reasoning(text: str, opening: re.Match[str]) -> int | None:
    closing = f"</{opening[1]}>"
    return at + len(closing) if (at := text.find(closing, opening.end())) >= 0 else None


def _may_be_in_comment(lines: Sequence[str]) -> bool:
    """Whether the last of `lines` could lie in a string or comment, were they the start of a program."""
    return "//" in lines[-1] or _OPENS_STRING_OR_COMMENT.search("\n".join(lines)) is not None


def _prose(lines: list[str], fenced: Iterable[tuple[str, int, tuple[str, ...]]]) -> str:
    prose = list(lines)
    for _, start, body in fenced:
        prose[start : start + len(body)] = [""] * len(body)
    return "\n".join(prose)


def _fence(line: str) -> re.Match[str] | None:
    if "```" not in line and "~~~" not in line:
        return None
    return _FENCE.match(line) or (None if line.lstrip().startswith("#") else _FENCE_AFTER_WORDS.match(line))


def _fenced(lines: list[str]) -> Iterator[tuple[str, int, tuple[str, ...]]]:
    """Each fenced block as (language tag, index of its first line, dedented lines)."""
    found = ((index, fence) for index, line in enumerate(lines) if (fence := _fence(line)))
    fences = list(itertools.islice(found, _MAX_FENCES + 1))
    if len(fences) > _MAX_FENCES:
        return
    end = -1
    for index, opening in fences:
        if index <= end:
            continue
        mark, tag, depth = opening[1], opening[2], _depth(lines[index])
        ends = [at for at, fence in fences if at > index and fence[1].startswith(mark) and not fence[2]]
        ends = [*ends[:_CLOSING_FENCES_TRIED], len(lines)]
        bodies = (dedented(_without_quotes(lines[index + 1 : at], depth)) for at in ends)
        body = next(bodies)
        if (not tag or _PYTHON_TAG.match(tag)) and not _strings_closed(body):
            # A fence inside one of the code's own strings doesn't close the block.
            body = next(filter(_strings_closed, bodies), body)
        end = index + 1 + len(body)
        if (closed := _closed_after_code(body)) is not None:
            body, end = closed, index + len(closed)
        yield tag, index + 1, body


def _closed_after_code(body: tuple[str, ...]) -> tuple[str, ...] | None:
    """`body` up to a fence that ends a line of code, unless that fence is the code's own text."""
    at = next((at for at, line in enumerate(body) if line.rstrip().endswith("```")), None)
    if at is None or parses("\n".join(body)):
        return None
    closed = (*body[:at], body[at].rstrip().rstrip("`"))
    # Were the fence in a comment, the rest might be Python that is only too new to parse.
    return closed if closed[-1].strip() and "#" not in closed[-1] and parses("\n".join(closed)) else None


def _strings_closed(lines: Sequence[str]) -> bool:
    text = "\n".join(lines)
    try:
        if '"""' in text or "'''" in text:
            parse(text)
    except SourceError as error:
        return "unterminated triple-quoted" not in error.message
    return True


def _language(tag: str, body: str, any_tagged: bool) -> Language | None:
    if _PYTHON_TAG.match(tag) or _is_program(body):
        return "python"
    if _NATIVE_TAG.match(tag) or is_native(body):
        return "native"
    if tag.lower() == "json":
        return "json"
    # Where a block is tagged as Python, an untagged one that isn't a program is a log or a command.
    return None if tag or any_tagged else "python"


def _is_program(text: str) -> bool:
    return bool(STATEMENT.search(text) or _ACTS.search(text)) and parses(text)


def _opening_code(line: str) -> tuple[str, ...]:
    """Code on the line of the opening fence, which a harness that cuts at the backticks would run."""
    fence = _fence(line)
    rest = line[fence.start(2) :] if fence else ""
    code = rest[tag.end() :].strip() if (tag := _PYTHON_TAG.match(rest)) else rest
    return (code,) if ("(" in code and parses(code)) or _is_program(code) else ()


def _name(lines: list[str], start: int) -> str | None:
    """The file named by a block's opening comment, by its fence, or by the line that introduces it."""
    comment = [line for line in lines[start : start + 1] if line.lstrip().startswith(("# ", "//", "/*"))]
    introduction = [line for line in lines[max(0, start - 3) : start] if line.strip()][-2:]
    for line in (*comment, *reversed(introduction)):
        if names := _FILE_NAME.findall(line[:1000]):
            return str(names[-1])
    return None
