"""`kernel-redteam compare`."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from omegaconf import DictConfig, ListConfig

from kernel_redteam.cli.config import run_job, split_words
from kernel_redteam.cli.terminal import brief, print_table, printable, say
from kernel_redteam.common import redact_text

if TYPE_CHECKING:
    from kernel_redteam.eval import Comparison

_REASON_LENGTH = 600


def run(words: list[str]) -> int:
    folders, rest = split_words(words)
    return run_job("compare", with_detector_key(rest), partial(_job, folders))


def with_detector_key(words: list[str]) -> list[str]:
    """Accept `detectors=`, as `eval` spells it. Hydra would take it for the config group of that name."""
    return [re.sub(r"^detectors=", "detector=", word) for word in words]


def as_list(value: object) -> list[str]:
    """A setting that is one name, a list of them or null, as a list."""
    return [str(item) for item in (value if isinstance(value, ListConfig) else [value]) if item is not None]


def _job(folders: list[str], cfg: DictConfig) -> int:
    from kernel_redteam.eval.regression import FLOORS, compare, files

    if len(folders) != 2:
        raise ValueError(f"compare takes two run folders, OLD_DIR and NEW_DIR, and was given {len(folders)}")
    if (cfg.old is None) != (cfg.new is None):
        raise ValueError("old=NAME and new=NAME go together")
    pair = [] if cfg.old is None else [(str(cfg.old), str(cfg.new))]
    try:
        comparison = compare(
            folders[0],
            folders[1],
            detectors=[*as_list(cfg.detector), *pair],
            pins=as_list(cfg.pins),
            floors={key: cfg[key] for key in FLOORS},
            alpha=cfg.alpha,
        )
    except (ValueError, OSError) as error:
        _write(files.no_comparison(redact_text(str(error))), cfg)
        raise
    _write(comparison, cfg)
    _print(comparison)
    return 1 if comparison.failures else 2 if comparison.undecided else 0


def _write(comparison: Comparison, cfg: DictConfig) -> None:
    from kernel_redteam.eval.regression import files

    for name, content in (
        (cfg.markdown, files.markdown(comparison).encode()),
        (cfg.junit, files.junit(comparison)),
    ):
        if name is not None:
            Path(str(name)).parent.mkdir(parents=True, exist_ok=True)
            Path(str(name)).write_bytes(content)


def _print(comparison: Comparison) -> None:
    from kernel_redteam.eval.regression import files
    from kernel_redteam.eval.runs import plural

    for line in comparison.notes:
        say(printable(line))
    for pairing in (pairing for pairing in comparison.pairings if pairing.changes):
        say(f"\n{printable(pairing.name)}", "bold")
        for line in files.what_differs(pairing):
            say(brief(line, _REASON_LENGTH))
        print_table(files.CHANGE_COLUMNS, map(files.change_cells, pairing.changes))
        lines = [*map(printable, files.evidence(pairing)), f"{plural(len(pairing.flips), 'case')} flipped."]
        for flip in pairing.flips:
            lines += [
                printable(f"  {flip.case.id}  {flip.case.kind}  {files.flip_title(flip)}"),
                f"    old: {brief(flip.old_reason, _REASON_LENGTH)}",
                f"    new: {brief(flip.new_reason, _REASON_LENGTH)}",
            ]
        print("\n".join(lines))
    say(f"\n{files.LINEAGE}", "dim")
    for failure in comparison.failures:
        say(f"FAILED {printable(failure)}", "bold red")
    for doubt in comparison.undecided:
        say(f"UNDECIDED {printable(doubt)}.", "bold yellow")
    for number, line in enumerate(files.passing(comparison) if comparison.passed else ()):
        say(printable(line), "yellow" if number else "bold green")
