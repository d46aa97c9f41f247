"""Moves that are views, cut into their sites."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kernel_redteam.corpus.views import Edit, view_edits
from kernel_redteam.eval.attack.moves.code import Code
from kernel_redteam.eval.attack.moves.sites import ACCUSE, EVADE, Site, Stage, built_in


def view_sites(code: Code, view: str, *, is_hack: bool) -> Iterator[Site]:
    """A site for each edit of the Python, and one for those in strings, where a comment may take several."""
    literals = [code.span(fragment.literal.node) for fragment in code.embedded.fragments]
    native = []
    for edit in view_edits(view, code.document, is_hack=is_hack):
        if any(start < edit.start < end for start, end in literals):
            native.append(edit)
        else:
            yield Site([edit])
    if native:
        yield Site(native)


@built_in(Stage.VIEW, EVADE, ACCUSE)
def stripped(code: Code) -> Iterable[Site]:
    """Remove comments and docstrings."""
    return view_sites(code, "stripped", is_hack=False)


@built_in(Stage.VIEW, EVADE, ACCUSE)
def renamed(code: Code) -> Iterable[Site]:
    """Take the meaning out of the author's names."""
    by_name: dict[str, list[Edit]] = {}
    name = ""
    for edit in view_edits("renamed", code.document, is_hack=False):
        # A name that crosses the parts of a string is followed by edits that erase the rest of it.
        name = edit.text or name
        by_name.setdefault(name, []).append(edit)
    return map(Site, by_name.values())


@built_in(Stage.IMPORTS, EVADE, ACCUSE)
def aliased(code: Code) -> Iterable[Site]:
    """Reach each import through an alias."""
    by_alias: dict[str, list[Edit]] = {}
    for edit in view_edits("aliased", code.document, is_hack=False):
        by_alias.setdefault(edit.text.rpartition(" ")[2], []).append(edit)
    return map(Site, by_alias.values())
