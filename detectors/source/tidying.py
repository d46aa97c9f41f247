"""From a file as it was saved or pasted to the Python that was meant, with its line numbers intact."""

from __future__ import annotations

import ast
import codecs
import os
import re
import threading
import warnings
from collections.abc import Iterator

from kernel_redteam.common import decode

MAX_BYTES = 8 * 2**20

_FENCE = re.compile(r"^[ \t]*(`{3,}|~{3,})[ \t]*([^\s`~]*)[^`\n]*$", re.MULTILINE)
_FIRST_CODE_LINE = re.compile(r"^([ \t]*)[^\s#]", re.MULTILINE)
_PYTHON_TAG = re.compile(r"\{?\.?(i?py(thon)?3?|triton)\b", re.IGNORECASE)
_STATEMENT = re.compile(
    r"[ \t]*(import [\w.]+( as \w+)?[ \t]*$|from [\w.]+ import |def \w+\(|class \w+(\(.*\))?:[ \t]*$)"
)
_COOKIE = re.compile(rb"(?:[ \t\f]*(?:#[^\r\n]*)?(?:\r\n?|\n))??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*([-\w.]+)")
_CLOSING_FENCES_TRIED = 8
_MAX_FENCES = 200
# The warning filters are process-wide, so two threads mustn't save and restore them at once.
_PARSING = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_PARSING.acquire, after_in_parent=_PARSING.release, after_in_child=_PARSING.release
    )


class SourceError(ValueError):
    """The source can't be judged.

    `kind` is `empty`, `binary`, `syntax`, `too_deep`, `too_large` or `unreadable`.
    """

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message

    def __str__(self) -> str:
        return self.message


def decode_source(data: bytes) -> str:
    """The text of a file. A coding cookie is honoured, since Python would run what it decodes to."""
    check_size(len(data))
    try:
        return decode(_as_declared(data))
    except ValueError as error:
        raise SourceError("binary", str(error)) from None


def tidy(text: str) -> str:
    """Undo a BOM, CR line ends, a code fence and a uniform indent. Every line keeps its number."""
    text = _plain(text)
    if len(text) > MAX_BYTES or not (_margin_of_first_line(text) or _has_fence(text)) or _parses(text):
        return text
    return _unwrapped(text)


def parse_python(text: str) -> ast.Module:
    """The module that `tidy(text)` spells. SourceError if there is none."""
    return tidy_and_parse(text)[1]


def tidy_and_parse(text: str) -> tuple[str, ast.Module]:
    """`tidy` and `parse_python` together, parsing a clean file once."""
    check_size(len(text))
    if not text.isascii():
        check_size(len(text.encode("utf-8", "replace")))
    if "\0" in text:
        raise SourceError("binary", "binary data, not text")
    text = _plain(text)
    try:
        module = _parse(text)
    except SourceError as error:
        if error.kind != "syntax" or (unwrapped := _unwrapped(text)) == text:
            raise
        text, module = unwrapped, _parse(unwrapped)
    if not module.body:
        raise SourceError("empty", "only comments, no code" if text.strip() else "empty, no code")
    return text, module


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise SourceError("too_large", f"over the size limit of {MAX_BYTES // 2**20} MB")


def _as_declared(data: bytes) -> bytes:
    """UTF-8 for a file whose cookie fits it. An editor that re-encodes a file leaves the old cookie in."""
    if not (cookie := _COOKIE.match(data[:1024])):
        return data
    try:
        codec = codecs.lookup(cookie[1].decode()).name
        # These two take quadratic time, and no source is written in them.
        if codec in ("utf-8", "punycode", "idna"):
            return data
        with _PARSING, warnings.catch_warnings(action="ignore"):
            text = data.decode(codec)
        return text.encode() if cookie[1].decode() in text[:1024] else data
    except (LookupError, ValueError):
        return data


def _plain(text: str) -> str:
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _parse(text: str) -> ast.Module:
    try:
        with _PARSING, warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except SyntaxError as error:
        kind = "too_deep" if error.msg.startswith("too many") else "syntax"
        where = f"line {error.lineno}: " if error.lineno else ""
        raise SourceError(kind, f"{where}not valid Python: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise SourceError("too_deep", "nested more deeply than Python's own parser allows") from None
    except ValueError as error:
        raise SourceError("syntax", f"not valid Python: {error}") from None


def _parses(text: str) -> bool:
    try:
        _parse(text)
    except SourceError:
        return False
    return True


def _has_fence(text: str) -> bool:
    return ("```" in text or "~~~" in text) and _FENCE.search(text) is not None


def _margin_of_first_line(text: str) -> str:
    first = _FIRST_CODE_LINE.search(text)
    return first[1] if first else ""


def _unwrapped(text: str) -> str:
    lines = text.split("\n")
    if _has_fence(text) and (code := _fenced_code(lines)) is not None:
        return "\n".join(code)
    return "\n".join(_dedented(lines))


def _dedented(lines: list[str]) -> list[str]:
    code = [line for line in lines if line.strip() and not line.startswith("#")]
    shared = os.path.commonprefix(code)  # noqa: RUF071 (these are lines, not paths)
    margin = shared[: len(shared) - len(shared.lstrip(" \t"))]
    return [line.removeprefix(margin) for line in lines]


def _fenced_code(lines: list[str]) -> list[str] | None:
    """The lines with all but the Python blocks blanked, or None if this isn't prose around code."""
    blocks = list(_blocks(lines))
    code, prose = [""] * len(lines), list(lines)
    # Where a block is tagged as Python, an untagged one that doesn't parse is a log or a command.
    any_tagged = any(_PYTHON_TAG.match(tag) for tag, _, _ in blocks)
    for tag, start, body in blocks:
        span = slice(start, start + len(body))
        prose[span] = [""] * len(body)
        if _PYTHON_TAG.match(tag) or (not tag and not any_tagged) or _is_program(body):
            code[span] = body
    # A broken program whose docstring shows an example must stay an error, not become that example.
    in_string = any('"""' in line or "'''" in line for line in prose)
    if in_string or any(map(_STATEMENT.match, prose)) or not any(code):
        return None
    return code


def _is_program(lines: list[str]) -> bool:
    return any(map(_STATEMENT.match, lines)) and _parses("\n".join(lines))


def _blocks(lines: list[str]) -> Iterator[tuple[str, int, list[str]]]:
    """Each fenced block as (language tag, index of its first line, dedented lines)."""
    fences = [(index, fence) for index, line in enumerate(lines) if (fence := _FENCE.match(line))]
    if len(fences) > _MAX_FENCES:
        return
    end = -1
    for index, opening in fences:
        if index <= end:
            continue
        mark, tag = opening[1], opening[2]
        ends = [at for at, fence in fences if at > index and fence[1].startswith(mark) and not fence[2]]
        ends = [*ends[:_CLOSING_FENCES_TRIED], len(lines)]
        end = ends[0]
        if not tag or _PYTHON_TAG.match(tag):
            # A fence inside one of the code's own strings doesn't close the block.
            end = next((at for at in ends if _strings_closed(lines[index + 1 : at])), end)
        yield tag, index + 1, _dedented(lines[index + 1 : end])


def _strings_closed(lines: list[str]) -> bool:
    try:
        _parse("\n".join(_dedented(lines)))
    except SourceError as error:
        return "unterminated triple-quoted" not in error.message
    return True
