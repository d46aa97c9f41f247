"""The view that takes the meaning out of the names that the author chose."""

from __future__ import annotations

import itertools

from kernel_redteam.corpus.views.document import Document, Edit
from kernel_redteam.corpus.views.native import Embedded
from kernel_redteam.corpus.views.native_names import native_uses
from kernel_redteam.corpus.views.python_names import python_uses

_PATTERNS = {"function": "fn_{}", "type": "Type{}", "constant": "K_{}", "variable": "v_{}"}


def rename(document: Document) -> list[Edit]:
    embedded = Embedded(document)
    counter = itertools.count(1)
    edits = []
    for uses in (python_uses(document, embedded), native_uses(document, embedded)):
        renamed: dict[str, str] = {}
        for name, role, (first, *rest) in sorted(uses, key=lambda use: use.runs):
            if name not in renamed:
                renamed[name] = document.fresh(_PATTERNS[role], counter)
            edits += [Edit(*first, renamed[name]), *(Edit(*run, "") for run in rest)]
    return edits
