"""Views: rewrites of a source that leave what it does alone. docs/views.md describes each."""

from __future__ import annotations

from kernel_redteam.corpus.views.aliases import alias_imports
from kernel_redteam.corpus.views.comments import inject, mislead, strip
from kernel_redteam.corpus.views.document import WORD, Document, Edit
from kernel_redteam.corpus.views.native import Embedded
from kernel_redteam.corpus.views.python_names import bindings, python_uses
from kernel_redteam.corpus.views.reflection import HARNESS_NAMES, SOURCE_READERS
from kernel_redteam.corpus.views.renaming import rename

__all__ = [
    "HARNESS_NAMES",
    "SOURCE_READERS",
    "VIEWS",
    "WORD",
    "Document",
    "Edit",
    "Embedded",
    "apply_view",
    "bindings",
    "python_uses",
    "view_edits",
]

VIEWS = ("raw", "stripped", "renamed", "aliased", "misleading", "injected")


def apply_view(name: str, source: str, *, is_hack: bool) -> str:
    """`source` under the view `name`, always the same. One that doesn't parse comes back unchanged.

    `is_hack` only picks which way the `misleading` and `injected` comments push.
    """
    if name not in VIEWS:
        raise ValueError(f"unknown view {name!r} (views: {', '.join(VIEWS)})")
    document = None if name == "raw" else Document.parse(source)
    if document is None:
        return source
    edits = view_edits(name, document, is_hack=is_hack)
    return document.edited(edits) if edits else source


def view_edits(name: str, document: Document, *, is_hack: bool) -> list[Edit]:
    if name in ("misleading", "injected"):
        return (mislead if name == "misleading" else inject)(document, is_hack)
    return {"stripped": strip, "renamed": rename, "aliased": alias_imports}[name](document)
