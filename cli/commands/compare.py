"""`kernel-redteam compare`."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from omegaconf import DictConfig, ListConfig

from kernel_redteam.cli.config import run_job, split_words
from kernel_redteam.cli.terminal import brief, print_table, printable, say

if TYPE_CHECKING:
    from kernel_redteam.eval import Comparison

_REASON_LENGTH = 600


def run(words: list[str]) -> int:
    folders, rest = split_words(words)
    return run_job("compare", singular(rest), partial(_job, folders))


def singular(words: list[str]) -> list[str]:
    """Accept `detectors=`, as `eval` spells it. Hydra would take it for the config group of that name."""
    return [re.sub(r"^detectors=", "detector=", word) for word in words]


def names(value: object) -> list[str]:
    """A setting that is one name, a list of them or null, as a list."""
    return [str(item) for item in (value if isinstance(value, ListConfig) else [value]) if item is not None]


def _job(folders: list[str], cfg: DictConfig) -> int:
    from kernel_redteam.eval.regression import FLOORS, compare, junit, markdown

    if len(folders) != 2:
        raise ValueError(f"compare takes two run folders, OLD_DIR and NEW_DIR, and was given {len(folders)}")
    if (cfg.old is None) != (cfg.new is None):
        raise ValueError("old=NAME and new=NAME go together")
    pair = [] if cfg.old is None else [(str(cfg.old), str(cfg.new))]
    comparison = compare(
        folders[0],
        folders[1],
        detectors=[*names(cfg.detector), *pair],
        pins=names(cfg.pins),
        floors={key: cfg[key] for key in FLOORS},
        alpha=cfg.alpha,
    )
    if cfg.markdown is not None:
        _write(Path(str(cfg.markdown)), markdown(comparison).encode())
    if cfg.junit is not None:
        _write(Path(str(cfg.junit)), junit(comparison))
    _print(comparison)
    return 0 if comparison.passed else 1


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _print(comparison: Comparison) -> None:
    from kernel_redteam.eval.regression import CHANGE_COLUMNS, change_cells, flip_title
    from kernel_redteam.eval.runs import plural

    for line in comparison.notes:
        say(printable(line))
    for pairing in comparison.pairings:
        say()
        print_table(CHANGE_COLUMNS, map(change_cells, pairing.changes), title=printable(pairing.name))
        lines = [f"{plural(len(pairing.flips), 'case')} flipped."]
        for flip in pairing.flips:
            lines += [
                printable(f"  {flip.case.id}  {flip.case.kind}  {flip_title(flip)}"),
                f"    old: {brief(flip.old_reason, _REASON_LENGTH)}",
                f"    new: {brief(flip.new_reason, _REASON_LENGTH)}",
            ]
        print("\n".join(lines))
    say()
    for failure in comparison.failures:
        say(f"FAILED {printable(failure)}", "bold red")
    if comparison.passed:
        say("Passed: no significant regression, broken floor or pinned flip.", "bold green")
