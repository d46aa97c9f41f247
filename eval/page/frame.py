"""The frame of a generated page."""

from __future__ import annotations

import base64
import functools
import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from kernel_redteam.common import whole_or_nothing
from kernel_redteam.eval.page.table import Table, visible


@dataclass(frozen=True)
class Picture:
    """A figure as the page shows it."""

    svg: bytes
    caption: str

    @property
    def address(self) -> str:
        # As an image, a figure can't run a script or share ids and styles with its neighbours.
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg).decode()


@dataclass(frozen=True)
class Section:
    """A heading and its blocks. A string is a paragraph of text, and only `Markup` is taken as HTML."""

    anchor: str
    title: str
    blocks: Sequence[str | Table | Picture | Sequence[Picture]]


def write_page(
    path: Path,
    *,
    title: str,
    lead: str,
    sections: Iterable[Section],
    facts: Iterable[tuple[str, object]] = (),
    warnings: Iterable[str] = (),
    style: str = "",
    script: str = "",
) -> Path:
    """Write one self-contained page, whole or not at all. Its policy lets only `script` run."""
    page = _template().render(
        title=title,
        lead=lead,
        facts=list(facts),
        warnings=list(warnings),
        sections=list(sections),
        style=Markup(files(__package__).joinpath("page.css").read_text("utf-8") + style),
        script=Markup(script),
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with whole_or_nothing(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="backslashreplace", newline="\n")
    return path


def embedded(name: str, data: object) -> Markup:
    """`data` in an element with the id `name`. No `<` is left in it, so nothing in it can end the element."""
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return Markup('<script type="application/json" id="{}">{}</script>').format(name, Markup(text))


@functools.cache
def _template() -> Any:
    environment = Environment(
        loader=PackageLoader(str(__package__), "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else visible(value),
    )
    environment.tests |= {
        "table": lambda block: isinstance(block, Table),
        "picture": lambda block: isinstance(block, Picture),
    }
    return environment.get_template("page.html")
