"""From bytes to text, and from text to a Python module, within stated limits."""

from __future__ import annotations

import ast
import codecs
import functools
import os
import re
import threading
import warnings

from kernel_redteam.common import decode

MAX_BYTES = 8 * 2**20
USUAL_ENTRIES = ("ModelNew", "custom_kernel", "run", "kernel_function", "Model")

STATEMENT = re.compile(
    r"^[ \t]*(import [\w.]+( as \w+)?[ \t]*$|from [\w.]+ import |def \w+\(|class \w+(\(.*\))?:[ \t]*$)",
    re.MULTILINE,
)
"""A line that can only be Python."""
BINDING = re.compile(r"\b(?:PYBIND11_MODULE|TORCH_LIBRARY\w*|TVM_FFI_DLL_EXPORT_TYPED_FUNC)\s*\(")
"""What makes native functions callable from Python."""

_NATIVE = re.compile(rf'^[ \t]*#[ \t]*include[ \t]*[<"]|\b__global__\b|{BINDING.pattern}', re.MULTILINE)
_NEVER_NATIVE = ('"""', "'''", "```", "~~~", "</")
# An unclosed one runs to the end, which keeps the search linear.
_C_COMMENT_OR_RAW_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|\bR"(\w{0,16})\(.*?(?:\)\1"|\Z)', re.DOTALL)
_COOKIE = re.compile(rb"(?:[ \t\f]*(?:#[^\r\n]*)?(?:\r\n?|\n))??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*([-\w.]+)")
# The warning filters are process-wide, so two threads mustn't save and restore them at once.
_PARSING = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_PARSING.acquire, after_in_parent=_PARSING.release, after_in_child=_PARSING.release
    )


class SourceError(ValueError):
    """The source can't be judged. `kind` is the kind of the error verdict that stands for it."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message

    def __str__(self) -> str:
        return self.message


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise SourceError("too_large", f"over the size limit of {MAX_BYTES // 2**20} MB")


def decode_source(data: bytes) -> str:
    """The text of a file. A coding cookie is honoured, since Python would run what it decodes to."""
    check_size(len(data))
    try:
        return decode(_as_declared(data))
    except ValueError as error:
        raise SourceError("binary", str(error)) from None


def once_saved(text: str) -> str | None:
    """What Python would read once `text` is written to a file, if its cookie makes that other code."""
    body = text.lstrip("\n")
    if "coding" not in body[:1024] or not (cookie := _COOKIE.match(data := body.encode("ascii", "replace"))):
        return None
    if (declared := _as_declared(data)) == data:
        return None
    # With the cookie left in, the result would be decoded once more.
    hidden = text[: len(text) - len(body)] + plain(declared.decode()).replace(cookie[1].decode(), "utf-8", 1)
    return hidden if parses(hidden) else None


def checked(text: str) -> str:
    """`plain(text)`, or SourceError if it is too large or isn't text."""
    check_size(len(text))
    if not text.isascii():
        check_size(len(text.encode("utf-8", "replace")))
    if "\0" in text:
        raise SourceError("binary", "binary data, not text")
    return plain(text)


def plain(text: str) -> str:
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


@functools.lru_cache(maxsize=2)
def parse(text: str) -> ast.Module:
    """The tree of `text` as it stands. The reader and each detector share it, so none may change it."""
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


def parses(text: str) -> bool:
    try:
        parse(text)
    except SourceError:
        return False
    return True


def is_native(text: str) -> bool:
    """Whether `text` is CUDA, HIP or C++. Python with CUDA in a string is not, even if it is broken."""
    if not _NATIVE.search(text) or parses(text):
        return False
    code = _C_COMMENT_OR_RAW_STRING.sub("", text)
    if STATEMENT.search(code) or code.lstrip().startswith(">") or any(mark in code for mark in _NEVER_NATIVE):
        return False
    return ";" in code and _NATIVE.search(code) is not None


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
