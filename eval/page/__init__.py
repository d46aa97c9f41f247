"""What every generated page shares: its frame and style, its tables, its figures and the case browser."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.eval.page.blocks import Card, Command, Diff, Picture, Section
    from kernel_redteam.eval.page.browser import Answer, Browser, Kind
    from kernel_redteam.eval.page.figures import (
        INK,
        LINE,
        MUTED,
        PHONE,
        as_svg,
        drawing,
        label,
        labels,
        picture,
        save,
        series,
    )
    from kernel_redteam.eval.page.files import markdown, markdown_text, write_table
    from kernel_redteam.eval.page.frame import write_page
    from kernel_redteam.eval.page.table import Cell, Table, count, rate, term
    from kernel_redteam.eval.page.terms import TWIN, meaning
    from kernel_redteam.eval.page.text import Cases, Code, Link, Text, visible

__all__ = [
    "INK",
    "LINE",
    "MUTED",
    "PHONE",
    "TWIN",
    "Answer",
    "Browser",
    "Card",
    "Cases",
    "Cell",
    "Code",
    "Command",
    "Diff",
    "Kind",
    "Link",
    "Picture",
    "Section",
    "Table",
    "Text",
    "as_svg",
    "count",
    "drawing",
    "label",
    "labels",
    "markdown",
    "markdown_text",
    "meaning",
    "picture",
    "rate",
    "save",
    "series",
    "term",
    "visible",
    "write_page",
    "write_table",
]

__getattr__ = lazy_exports(__name__)
