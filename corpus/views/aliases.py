"""The view that reaches every import through an alias."""

from __future__ import annotations

import ast
import itertools

from kernel_redteam.corpus.views.document import WORD, Document, Edit, bound_name
from kernel_redteam.corpus.views.native import Embedded
from kernel_redteam.corpus.views.python_names import bindings, scope_of
from kernel_redteam.corpus.views.reflection import (
    HARNESS_NAMES,
    SOURCE_READERS,
    hides_all_names,
    hides_globals,
)


def alias_imports(document: Document) -> list[Edit]:
    # Triton reads an annotation such as `tl.constexpr` by its text.
    annotations = {
        inner
        for node in document.nodes
        if isinstance(node, ast.arg | ast.AnnAssign) and node.annotation
        for inner in ast.walk(node.annotation)
        if isinstance(inner, ast.Name)
    }
    still_used = {name.id for name in annotations} | HARNESS_NAMES
    still_used |= {word for literal in Embedded(document).plain for word in WORD.findall(literal.text)}
    hidden = hides_all_names(document) or hides_globals(document)
    kept = _kept(document)
    counter = itertools.count(1)
    aliases = {name: document.fresh("lib_{}", counter) for name in document.imports if name not in kept}

    edits = []
    for node, (start, end) in document.spans.items():
        if isinstance(node, ast.Name) and node.id in aliases and node not in annotations:
            edits.append(Edit(start, end, aliases[node.id]))
        elif isinstance(node, ast.alias) and (name := bound_name(node)) in aliases:
            aliased = f"{node.name if node.asname else name} as {aliases[name]}"
            # `import a.b` binds `a`, and has to go on loading `a.b`.
            if hidden or name in still_used or (not node.asname and name != node.name):
                aliased = f"{document.source[start:end]}, {aliased}"
            edits.append(Edit(start, end, aliased))
    return edits


def _kept(document: Document) -> set[str]:
    kept = {"*", *document.echoed, *(name for name, _ in bindings(document))}
    readers = {"__future__", *SOURCE_READERS}
    for node in document.nodes:
        if isinstance(node, ast.Global | ast.Nonlocal):
            kept.update(node.names)
        elif isinstance(node, ast.alias) and isinstance(scope_of(document, node), ast.ClassDef):
            kept.add(bound_name(node))
        elif isinstance(node, ast.Name | ast.Attribute) and document.path(node) == "torch.compile":
            # It copies a kernel's source into a file of its own, which imports only `triton` and `tl`.
            readers.add("triton")
    return kept | {name for name, path in document.imports.items() if path.partition(".")[0] in readers}
