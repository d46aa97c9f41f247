"""What a page is made of, beside tables and the case browser."""

from __future__ import annotations

import base64
import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernel_redteam.eval.page.text import Text, shared_start

_WIDTH = re.compile(rb'<svg[^>]*? width="([\d.]+)pt"')
_TONES = {"+": "added", "-": "removed", "@": "gap"}


@dataclass(frozen=True)
class Picture:
    """A figure as the page shows it."""

    svg: bytes
    caption: str
    narrow: bytes = b""
    """The same drawn for a phone. Without it, a wide figure scrolls there, to stay legible."""

    @property
    def pixels(self) -> int:
        """Its width as drawn."""
        return round(float(found[1]) * 4 / 3) if (found := _WIDTH.search(self.svg)) else 600


def image_address(svg: bytes) -> str:
    # As an image, a figure can't run a script or share ids and styles with its neighbours.
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


@dataclass(frozen=True)
class Diff:
    unified: str
    """Without the two lines that name the files."""

    @classmethod
    def between(cls, old: str, new: str, context: int = 2) -> Diff:
        lines = difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=context)
        return cls("\n".join(list(lines)[2:]))

    @property
    def lines(self) -> list[tuple[str, str, str, str]]:
        """Each as its style and three parts. The middle one is what changed, where one line replaces one."""
        texts = self.unified.split("\n")
        found = [(_TONES.get(line[:1], ""), line, "", "") for line in texts]
        for pair in re.finditer(r"(?<!-)-\+(?!\+)", "".join(line[:1] or " " for line in texts)):
            old, new = (texts[i][1:] for i in range(*pair.span()))
            start = shared_start([old, new])
            end = shared_start([old[start:][::-1], new[start:][::-1]])
            for i in range(*pair.span()):
                line, stop = texts[i], len(texts[i]) - end
                found[i] = (found[i][0], line[: start + 1], line[start + 1 : stop], line[stop:])
        return found


@dataclass(frozen=True)
class Command:
    """One to paste into a shell."""

    text: str


@dataclass(frozen=True)
class Card:
    """A titled box. A pair among its blocks is a term and its value."""

    title: str | Text
    blocks: Sequence[Any]
    subtitle: str | Text = ""
    folded: bool = False


@dataclass(frozen=True)
class Section:
    """A heading and its blocks. A string or a `Text` is a paragraph, and only `Markup` is taken as HTML."""

    anchor: str
    title: str
    blocks: Sequence[Any]
    short: str = ""
    """Its name in the navigation bar, if the title is too long for that."""
