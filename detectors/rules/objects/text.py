"""Constant text: built by any of the usual means, and still traceable to the file's lines."""

from __future__ import annotations

import ast
import base64
import binascii
import codecs
import re
import string
import textwrap
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from kernel_redteam.detectors.rules.engine import (
    MAX_INSIDE,
    MAX_ITEMS,
    REST,
    UNSURE,
    Choice,
    Const,
    Container,
    Data,
    Machine,
    Member,
    Value,
    leaves,
    options,
    text_of,
)
from kernel_redteam.detectors.rules.languages import word_set

HOLE = "__unresolved__"
"""Stands in source text for a piece that isn't constant."""

_AND_SO_ON = Choice((Const(""),), 0)
"""Ends a list of unknown length. It adds no text of its own, and shows that the whole isn't exact."""
_LONGEST = 16 * 2**20
_METHODS = word_set(
    "lower upper strip lstrip rstrip replace startswith endswith split rsplit splitlines partition "
    "rpartition encode decode title capitalize swapcase removeprefix removesuffix hex isdigit count find"
)
_PERCENT = re.compile(r"%(?:\((\w+)\))?[-+ #0-9.]*([a-zA-Z%])")


def _inflate(data: bytes, bits: int = 47) -> bytes:
    return zlib.decompressobj(bits).decompress(data, _LONGEST)


def _recode(data: Any, codec: str = "utf-8", way: Callable[[Any, str], Any] = codecs.decode) -> Any:
    name = codecs.lookup(codec).name
    if name not in ("rot-13", "hex", "base64", "utf-8", "ascii"):
        raise ValueError(codec)
    return way(data, name)


# Functions with no effects, which are safe to run on the file's constants.
DECODERS: dict[str, Callable[..., Any]] = {
    "base64.b64decode": base64.b64decode,
    "base64.urlsafe_b64decode": base64.urlsafe_b64decode,
    "base64.b85decode": base64.b85decode,
    "base64.a85decode": base64.a85decode,
    "base64.b32decode": base64.b32decode,
    "base64.b16decode": base64.b16decode,
    "binascii.unhexlify": binascii.unhexlify,
    "binascii.a2b_base64": binascii.a2b_base64,
    "builtins.bytes.fromhex": bytes.fromhex,
    "builtins.bytearray.fromhex": bytes.fromhex,
    "builtins.chr": chr,
    "builtins.ord": ord,
    "codecs.decode": _recode,
    "codecs.encode": lambda text, codec="utf-8": _recode(text, codec, codecs.encode),
    "gzip.decompress": _inflate,
    "zlib.decompress": _inflate,
    "textwrap.dedent": textwrap.dedent,
    "inspect.cleandoc": textwrap.dedent,
    "string.Template": lambda text: text,
}


def fold_call(function: Callable[..., Any], args: list[Value], exact: bool = True) -> Value | None:
    """`function` on constants, or None if it doesn't apply."""
    if any(arg.guess is UNSURE or (exact and type(arg) is not Const) for arg in args):
        return None
    try:
        result = function(*(arg.guess for arg in args))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, zlib.error):
        return None
    if isinstance(result, (list, tuple)):
        return Container("list", map(Const, result)) if len(result) <= MAX_ITEMS else None
    if isinstance(result, (str, bytes)) and len(result) > _LONGEST:
        return None
    folded = Const(result)
    if args and type(args[0]) is Const:
        folded.marks, folded.partial = args[0].marks, args[0].partial
    return folded


def concatenate(m: Machine, pieces: Iterable[Value]) -> Value:
    """Text from pieces. Source code with an unknown piece keeps a hole; any other text becomes unknown."""
    pieces = list(_spelt_out(pieces))
    parts: list[str] = []
    marks: list[tuple[int, int, int]] = []
    lines, size, holes = 0, 0, False
    for piece in pieces:
        if type(piece) is Choice:
            texts = [o for o in piece.options if type(o) is Const and isinstance(o.guess, str)]
            holes = True
            piece = max(texts, key=lambda text: len(text.guess), default=piece)
        if type(piece) is Const:
            text = str(piece.guess)
            marks += [(lines + at, first, last) for at, first, last in piece.marks[:64]]
        else:
            text, holes = HOLE, True
        parts.append(text)
        lines += text.count("\n")
        size += len(text)
        if size > _LONGEST:
            return m.unknown(*pieces)
    m.budget.steps -= size // 2000
    whole = "".join(parts)
    if holes and not ((";" in whole or "{" in whole) and size > 40):
        return m.unknown(*pieces, name="text")
    result = Const(whole)
    result.marks = tuple(marks)
    result.partial = holes or any(type(piece) is Const and piece.partial for piece in pieces)
    return result


def _spelt_out(pieces: Iterable[Value], depth: int = 4) -> Iterator[Value]:
    """Pieces with each short text that has unknown parts taken apart again, so that the rest of it shows."""
    for piece in pieces:
        if depth and isinstance(piece, Data) and piece.name == "text" and len(piece.parents) <= MAX_ITEMS:
            yield from _spelt_out(piece.parents, depth - 1)
        else:
            yield piece


def combine_text(m: Machine, op: type, left: Value, right: Value) -> Value | None:
    if op is ast.Add:
        if isinstance(left.guess, bytes):
            return fold_call(lambda a, b: (a + b)[:_LONGEST], [left, right])
        return concatenate(m, (left, right))
    if op is ast.Mod and type(left) is Const and isinstance(left.guess, str):
        values = iter(right.values() if type(right) is Container else [right])

        def field(match: re.Match[str]) -> Value:
            if match[2] == "%":
                return Const("%")
            named = right.slots.get(match[1]) if type(right) is Container and match[1] else None
            value = named or next(values, right)
            return (
                value if match[0].endswith(("s", "d", "i", "f", "e", "g")) else formatted(m, value, match[2])
            )

        return _substitute(m, left, _PERCENT, field)
    if op is ast.Mult and type(right.guess) is int and len(left.guess) * right.guess < MAX_INSIDE:
        return fold_call(lambda text, times: text * times, [left, right])
    return None


def text_method(m: Machine, text: Const, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    m.budget.steps -= len(text.guess) // 100 if isinstance(text.guess, (str, bytes)) else 0
    if name == "join" and args and isinstance(text.guess, str):
        items = args[0]
        if type(items) is Const and isinstance(items.guess, str) and not text.guess:
            return items
        if type(items) is Container:
            parts = items.values() if items.exact else [*leaves(items.values()), _AND_SO_ON]
            return concatenate(m, [piece for part in parts for piece in (text, part)][1:])
    elif name == "format" and isinstance(text.guess, str):
        return _format(m, text, args, kwargs)
    elif name in ("substitute", "safe_substitute") and isinstance(text.guess, str):
        named = dict(args[0].slots) | kwargs if args and type(args[0]) is Container else kwargs
        return _substitute(m, text, re.compile(r"\$\{?(\w+)\}?"), lambda at: named.get(at[1]) or m.unknown())
    elif name == "replace":
        # With a count, replacing every one is close enough for source code.
        old = text_of(args[0]) if len(args) >= 2 and isinstance(text.guess, str) else None
        if old and (len(args) == 2 or len(text.guess) > 200):
            return _substitute(m, text, re.compile(re.escape(old)), lambda _: args[1])
    elif name in _METHODS:
        # Some codecs take quadratic time, and the names that matter are ASCII in all of them.
        given = [] if name.endswith("code") else args
        codec = (text_of(args[0]) or "" if args and not given else "utf-8").lower().replace("_", "-")
        if not codec.startswith(("utf-8", "utf8", "ascii", "latin")):
            return m.unknown(text, *args)
        return fold_call(lambda own, *rest: getattr(own, name)(*rest), [text, *given]) or m.unknown(
            text, *args
        )
    return m.unknown(text, *args, *kwargs.values())


def guessed_method(m: Machine, owner: Value, name: str, args: list[Value]) -> Value:
    """A method of text that is only usually known, such as an environment variable with a default."""
    node = m.unknown(owner, *args)
    if name in _METHODS and not name.endswith("code") and name != "replace":
        folded = fold_call(lambda own, *rest: getattr(own, name)(*rest), [owner, *args], exact=False)
        node.guess = folded.guess if folded else UNSURE
    return node


def formatted(m: Machine, value: Value, spec: str) -> Value:
    """A constant as a format specification spells it."""
    if not spec or type(value) is not Const:
        return value
    short = not re.search(r"\d{4}", spec)
    return (short and fold_call(lambda plain: format(plain, spec), [value])) or m.unknown(value)


def _format(m: Machine, text: Const, args: list[Value], kwargs: dict[str, Value]) -> Value:
    pieces: list[Value] = []
    position = iter(args)
    try:
        for literal, name, spec, _ in string.Formatter().parse(text.guess):
            pieces.append(Const(literal))
            if name is not None:
                numbered = args[int(name)] if name.isdecimal() and int(name) < len(args) else None
                value = numbered or kwargs.get(name) if name else next(position, None)
                pieces.append(formatted(m, value or m.unknown(), spec or ""))
    except ValueError:
        return m.unknown(text)
    return _with_marks(concatenate(m, pieces), text)


def _substitute(
    m: Machine, text: Const, pattern: re.Pattern[str], field: Callable[[re.Match[str]], Value]
) -> Value:
    pieces: list[Value] = []
    end = 0
    for match in islice(pattern.finditer(text.guess), 20_000):
        pieces += (Const(text.guess[end : match.start()]), field(match))
        end = match.end()
    m.budget.steps -= len(pieces) // 8
    return _with_marks(concatenate(m, [*pieces, Const(text.guess[end:])]), text)


def _with_marks(result: Value, original: Const) -> Value:
    if type(result) is Const:
        result.marks, result.partial = original.marks, result.partial or original.partial
    return result


def texts_in(value: Value | None) -> tuple[list[Const], bool]:
    """The constant text in a value or a list of them, and whether that is all there is."""
    found: list[Const] = []
    complete = True
    for part in [] if value is None else value.values() if type(value) is Container else [value]:
        known = [o for o in leaves(options(part)) if type(o) is Const and isinstance(o.guess, str)]
        if known and type(value) is Container and REST in value.slots:
            found += known
        elif known:
            found.append(max(known, key=lambda text: len(text.guess)))
        elif type(part) is Member or part.guess is not None:
            complete = False
    return found, complete
