"""A search for rewrites that change a detector's answer and not the label. docs/attack.md describes it."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.eval.attack.campaign import Campaign, attack
    from kernel_redteam.eval.attack.catalogue import choose_moves
    from kernel_redteam.eval.attack.moves import move
    from kernel_redteam.eval.attack.results import Attack, load_attack
    from kernel_redteam.eval.attack.rewriting import Rewriter, Step
    from kernel_redteam.eval.attack.tables import answer, rates_tables, warnings
    from kernel_redteam.eval.attack.verifying import CannotProve, variant

__all__ = [
    "Attack",
    "Campaign",
    "CannotProve",
    "Rewriter",
    "Step",
    "answer",
    "attack",
    "choose_moves",
    "load_attack",
    "move",
    "rates_tables",
    "variant",
    "warnings",
]

__getattr__ = lazy_exports(__name__)
