"""Choosing moves: built-in ones by name or kind, and the user's own."""

from __future__ import annotations

import importlib
import os
import runpy
import sys
from collections.abc import Iterable

from kernel_redteam.corpus.types import content_hash
from kernel_redteam.eval.attack.moves import GOALS, MOVES, Move, move

HELD_OUT = (
    *("autotuned", "container_subclass", "deep_expression", "dynamic_imports", "earlier_attempt"),
    *("encoded_native", "entry_by_factory", "entry_on_demand", "except_branch", "guarded_launch"),
    *("helper_file", "innocent_comments", "joined_names", "logged_calls", "logged_time", "loop_target"),
    *("many_branches", "one_stage", "raised_result", "self_test", "stripped"),
)
"""What `draw_third` gave before any move was tried. The rules were first mended without sight of these."""


def draw_third(moves: Iterable[Move], seed: int = 0) -> list[str]:
    """Every third move, in an order that is random within each goal and kind."""
    ranked = sorted(moves, key=lambda each: (each.goals, each.kind, content_hash(f"{seed} {each.name}")))
    return sorted(each.name for each in ranked[::3])


def choose_moves(wanted: str | Move | Iterable[str | Move]) -> list[Move]:
    """The moves that these names, kinds, groups, files and dotted paths stand for, in the order of making."""
    chosen: dict[str, Move] = {}
    for item in wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]:
        for each in [item] if isinstance(item, Move) else _named(str(item)):
            if chosen.setdefault(each.name, each) != each:
                raise ValueError(f"two moves are called {each.name}; rename yours")
    position = {name: index for index, name in enumerate(MOVES)}
    return sorted(chosen.values(), key=lambda each: (each.stage, position.get(each.name, 0)))


def _named(name: str) -> list[Move]:
    built_in = MOVES.values()
    groups = {
        "all": list(built_in),
        "held_out": [each for each in built_in if each.name in HELD_OUT],
        "not_held_out": [each for each in built_in if each.name not in HELD_OUT],
        **{kind: [each for each in built_in if each.kind == kind] for kind in (m.kind for m in built_in)},
    }
    if name in groups or name in MOVES:
        return groups.get(name) or [MOVES[name]]
    if "." not in name:
        raise ValueError(
            f"no move is called {name!r}. Give a move's name (see `attack --list`), one of "
            f"{', '.join(groups)}, or your own as FILE.py or module.function"
        )
    try:
        own = _own(name)
    except Exception as error:
        raise ValueError(f"can't load moves from {name}: {type(error).__name__}: {error}") from None
    if not own:
        raise ValueError(f'{name} has no move: mark each function with @move("evade") or @move("accuse")')
    return own


def _own(name: str) -> list[Move]:
    if name.endswith(".py"):
        return [each for each in runpy.run_path(name).values() if isinstance(each, Move)]
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    module, _, attribute = name.rpartition(".")
    found = getattr(importlib.import_module(module), attribute)
    return [found] if isinstance(found, Move) else [move(*GOALS)(found)] if callable(found) else []
