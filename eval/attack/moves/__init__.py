"""The built-in moves: a module for each kind."""

from __future__ import annotations

from kernel_redteam.eval.attack.moves import (
    decoys,
    entry,
    indirection,
    padding,
    persuasion,
    pieces,
    plumbing,
    relocation,
    spelling,
    tuning,
    views,
    wording,
)
from kernel_redteam.eval.attack.moves.code import Code
from kernel_redteam.eval.attack.moves.sites import ACCUSE, EVADE, GOALS, Move, Site, applied, move

__all__ = ["ACCUSE", "EVADE", "GOALS", "MOVES", "Code", "Move", "Site", "applied", "move"]

_KINDS = (views, spelling, relocation, indirection, entry, decoys, pieces, persuasion, padding)
_KINDS_TO_ACCUSE = (tuning, plumbing, wording)

MOVES = {
    each.name: each
    for kind in (*_KINDS, *_KINDS_TO_ACCUSE)
    for each in vars(kind).values()
    if isinstance(each, Move)
}
