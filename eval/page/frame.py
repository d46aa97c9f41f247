"""The frame of a generated page."""

from __future__ import annotations

import base64
import functools
import hashlib
from collections.abc import Callable, Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from kernel_redteam.common import whole_or_nothing
from kernel_redteam.eval.page.blocks import Card, Command, Diff, Picture, Section, image_address
from kernel_redteam.eval.page.browser import SCRIPT, STYLE, Browser, embed
from kernel_redteam.eval.page.table import LONG, Table
from kernel_redteam.eval.page.text import Cases, Code, Link, Text, visible

_BLOCKS = (Browser, Card, Code, Command, Diff, Link, Picture, Table, Text, tuple)


def write_page(
    path: Path,
    *,
    title: str,
    lead: str | Text,
    sections: Iterable[Section],
    scope: str | Text = "",
    facts: Iterable[tuple[str, object]] = (),
    warnings: Iterable[str | Text] = (),
    style: str = "",
    script: str = "",
) -> Path:
    """Write one self-contained page, whole or not at all. Its policy lets only our own script run.

    `lead` is the page's answer, and `scope` says what was measured. One of the blocks may be a `Browser`.
    """
    sections = list(sections)
    browser = next((b for section in sections for b in section.blocks if isinstance(b, Browser)), None)
    style = files(__package__).joinpath("page.css").read_text("utf-8") + (STYLE if browser else "") + style
    script = (SCRIPT if browser else "") + script
    parts = {"title": title, "lead": lead, "scope": scope, "facts": list(facts), "warnings": list(warnings)}
    # A footnote has one number on the page, and is printed under the first table that has it.
    footnotes: dict[str, tuple[int, Table]] = {}
    for table in (b for section in sections for b in section.blocks if isinstance(b, Table)):
        for text in table.footnotes:
            footnotes.setdefault(text, (len(footnotes) + 1, table))

    def render(address: Callable[[Cases], str | None], cases: str = "") -> str:
        page: str = _template().render(
            **parts,
            sections=sections,
            footnotes=footnotes,
            href=lambda to: address(to) if isinstance(to, Cases) else to,
            cases=cases,
            style=Markup(style),
            script=Markup(script),
            digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
        return page

    # Which cases the browser holds depends on the links that are shown, so a first pass gathers those.
    links: list[Cases] = []
    page = render(links.append)
    if browser:
        addresses, cases = embed(browser, links)
        page = render(addresses.get, cases)
    with whole_or_nothing(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="backslashreplace", newline="\n")
    return path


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
    for kind in _BLOCKS:
        environment.tests[kind.__name__.lower()] = lambda block, kind=kind: isinstance(block, kind)
    environment.globals |= {"LONG": LONG, "image_address": image_address}
    return environment.get_template("page.html")
