"""Matplotlib figures in the pages' style, saved as SVG and PDF."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from kernel_redteam.eval.page.blocks import Picture
from kernel_redteam.eval.page.text import one_line, shared_start

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_MARKERS = "osD^vP"
INK, MUTED, LINE = "#1b2430", "#5b6675", "#dde2e9"
PHONE = 3.7
"""The width, in inches, of a figure that a phone shows at full size."""
_STYLE: Any = {
    "font.size": 9,
    "font.family": "sans-serif",
    "text.color": INK,
    "text.usetex": False,
    "text.parse_math": False,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "grid.color": LINE,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.solid_capstyle": "butt",  # The default would draw an interval longer than it is.
    "svg.fonttype": "none",
    "svg.hashsalt": "kernel-redteam",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}


def series(index: int) -> dict[str, Any]:
    """The colour and marker of the `index`th series, the same in every figure."""
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def label(text: str, width: int = 28) -> str:
    """A user's name for something, fit for an axis or a legend."""
    text = one_line(text)
    return text if len(text) <= width else text[: width - 1] + "…"


def labels(names: Iterable[str], width: int = 28) -> dict[str, str]:
    """A label for each name, no two alike: long names lose what they share, not what tells them apart."""
    found = {name: label(name, width) for name in names}
    alike = defaultdict(list)
    for name, text in found.items():
        alike[text].append(name)
    for group in (group for group in alike.values() if len(group) > 1):
        texts, head = [one_line(name) for name in group], width // 3
        start = min(shared_start(texts), max(map(len, texts)) - (width - head - 1))
        for name, text in zip(group, texts, strict=True):
            found[name] = label(f"{text[:head]}…{text[start:]}" if start > head else text, width)
    taken = list(found.values())
    return {
        name: text if taken.count(text) == 1 else f"{text} ({number})"
        for number, (name, text) in enumerate(found.items(), 1)
    }


@contextlib.contextmanager
def drawing(width: float, height: float) -> Iterator[Figure]:
    """A figure of this size in inches. Draw and `save` it inside the block, where the style holds."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure(figsize=(width, height))


def save(figure: Figure, stem: Path) -> bytes:
    """Write STEM.svg and STEM.pdf, undated so that equal data gives equal files, and return the SVG."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".svg").write_bytes(svg := as_svg(figure))
    figure.savefig(stem.with_suffix(".pdf"), metadata={"CreationDate": None})
    return svg


def picture(draw: Callable[[Figure, bool], None], height: float, stem: Path, caption: str) -> Picture:
    """A figure as wide as the page. `draw` is called again, with True, for the one that a phone shows."""
    with drawing(9, height) as wide, drawing(PHONE, height + 0.5) as narrow:
        for figure in (wide, narrow):
            figure.set_layout_engine("constrained")
            draw(figure, figure is narrow)
        return Picture(save(wide, stem), caption, as_svg(narrow))


def as_svg(figure: Figure) -> bytes:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
