"""What every generated page shares: its frame and style, its tables and its figures."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.eval.page.figures import INK, LINE, MUTED, drawing, label, save, series
    from kernel_redteam.eval.page.files import markdown, markdown_text, write_table
    from kernel_redteam.eval.page.frame import Picture, Section, embedded, write_page
    from kernel_redteam.eval.page.table import Cell, Table, rate, visible

__all__ = [
    "INK",
    "LINE",
    "MUTED",
    "Cell",
    "Picture",
    "Section",
    "Table",
    "drawing",
    "embedded",
    "label",
    "markdown",
    "markdown_text",
    "rate",
    "save",
    "series",
    "visible",
    "write_page",
    "write_table",
]

__getattr__ = lazy_exports(__name__)
