"""Text that stays text, and sentences with links in them."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

# Control characters, line separators, direction overrides, lone surrogates and non-characters.
_HIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(value: object) -> str:
    """`value` with whatever would hide, reorder or break text spelt out."""
    return _HIDDEN.sub(lambda match: ascii(match[0])[1:-1], str(value))


def one_line(text: str) -> str:
    return " ".join(visible(text).split())


def shared_start(texts: list[str]) -> int:
    """How many characters all begin with."""
    return len(os.path.commonprefix(texts))  # noqa: RUF071


@dataclass(frozen=True, eq=False)
class Cases:
    """A view of the page's case browser. A link to one that would be empty is shown as plain text."""

    of: str = ""
    """The detector, harness or defence whose outcomes are shown. Empty is the first."""
    outcome: str = "all"
    """One of the browser's outcomes, or of its groups of them."""
    only: str = ""
    """What `ids` are, in words, such as `family: side_stream`."""
    ids: Collection[str] | None = None
    case: str = ""
    """The case to open."""
    tab: str = ""
    """`source`, `rewrite`, `diff`, `evidence`, `verdicts` or `contract`."""


@dataclass(frozen=True)
class Link:
    text: str
    to: Cases | str
    """A string is an anchor on the same page, without the `#`."""

    def __str__(self) -> str:
        return self.text


class Code(str):
    """A name or a command, set as code."""

    __slots__ = ()


class Text:
    """A sentence. Each `{}` of our own `template` takes a part, which is never read as markup."""

    def __init__(self, template: str, *parts: object) -> None:
        self.parts: list[str | Link] = []
        for words, part in zip(template.split("{}"), (*parts, ""), strict=True):
            more = part.parts if isinstance(part, Text) else [part]
            self.parts += [words, *(p if isinstance(p, str | Link) else str(p) for p in more)]

    def __str__(self) -> str:
        return "".join(map(str, self.parts))

    def __bool__(self) -> bool:
        return bool(str(self))

    @classmethod
    def join(cls, parts: Iterable[object], separator: str = " ") -> Text:
        kept = [part for part in parts if part]
        return cls(separator.join(["{}"] * len(kept)), *kept)

    @classmethod
    def listing(cls, items: Iterable[object], most: int = 6) -> Text:
        """`a, b and c`, or the first few and how many more."""
        *first, last = items
        if len(first) >= most:
            first, last = first[: most - 1], f"{len(first) + 2 - most:,} more"
        return cls("{} and {}", cls.join(first, ", "), last) if first else cls("{}", last)
