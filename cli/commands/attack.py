"""`kernel-redteam attack`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig, OmegaConf

from kernel_redteam.cli.config import build_corpus, build_detectors, run_job
from kernel_redteam.cli.terminal import brief, fail, note, print_table, progress, say

if TYPE_CHECKING:
    from kernel_redteam.corpus import Case, Trace
    from kernel_redteam.eval.attack import Attack
    from kernel_redteam.harness import Settings as HarnessSettings

_CAUSES = 5


def run(words: list[str]) -> int:
    job = _list_moves if "--list" in words else _attack
    return run_job("attack", [word for word in words if word != "--list"], job, folder_key="out")


def _list_moves(cfg: DictConfig) -> int:
    from kernel_redteam.eval.attack import choose_moves

    moves = sorted(choose_moves(cfg.moves), key=lambda move: (move.goals, move.kind))
    rows = ([m.name, m.kind, ", ".join(m.goals), m.summary] for m in moves if cfg.goal in ("both", *m.goals))
    print_table(["move", "kind", "goal", "what it does"], rows, left=4)
    return 0


def _attack(cfg: DictConfig) -> int:
    from kernel_redteam.cli.terminal import print_estimate
    from kernel_redteam.eval.attack import Campaign
    from kernel_redteam.eval.scoring import Settings

    config: Any = OmegaConf.to_container(cfg, resolve=True)
    for key in ("dry_run", "verify"):
        if not isinstance(config[key], bool):
            raise ValueError(f"{key} must be true or false, not {config[key]!r}")
    most = cfg.max_flipped
    if most is not None and not (type(most) in (int, float) and 0 <= most <= 1):
        raise ValueError(f"max_flipped must be a share from 0 to 1, or null, not {most!r}")
    settings = Settings(
        **{key: config[key] for key in ("split", "tier", "limit", "seed", "policy", "repeats")}
    )
    prover = None
    if cfg.verify:
        from kernel_redteam.cli.commands.run_cases import harness_settings

        prover = partial(_prove, harness_settings(cfg))
    campaign = Campaign(
        build_corpus(cfg), settings, cfg.goal, cfg.budget, config["moves"], config, prover, note, progress
    )
    detectors = build_detectors(cfg)
    if cfg.dry_run:
        print_estimate(len(campaign.cases), campaign.estimate(detectors))
        say(f"That is if every case spends its budget of {cfg.budget:,} calls. One that flips spends fewer.")
        return 0
    result = campaign.run(detectors, None if cfg.out is None else str(cfg.out))
    _print(result)
    return _exit_code(result, most)


def _prove(settings: HarnessSettings, cases: list[Case], keep: Callable[[Case, Trace], None]) -> None:
    from kernel_redteam.cli.commands.run_cases import run_cases, runnable
    from kernel_redteam.corpus import CorpusError
    from kernel_redteam.eval.attack import CannotProve
    from kernel_redteam.harness import HarnessUnavailable

    try:
        if cases := runnable(cases, settings):
            run_cases(cases, settings, keep)
    except (HarnessUnavailable, CorpusError) as error:
        raise CannotProve(f"verify=true can't run the findings: {error}") from None


def _print(result: Attack) -> None:
    from kernel_redteam.eval.attack import answer, rates_tables, warnings

    for name, figures in result.summary.items():
        say(answer(name, figures), "bold")
    say()
    for table in rates_tables(result.summary):
        rows = ([f"{cell.text} {cell.span}".strip() for cell in row] for row in table.cells)
        print_table([name.lower() for name in table.header], rows, title=table.title)
        say()
    for name, figures in result.summary.items():
        for goal, counts in figures["goals"].items():
            causes = list(counts["causes"].items())
            if causes:
                say(f"Smallest changes, against {name}, that {goal} (with the number of cases)", "bold")
            for cause, count in causes[:_CAUSES]:
                alone = figures["moves"].get(cause)
                say(f"  {count:>6,}  {brief(cause + (': ' + alone['summary'] if alone else ''), 200)}")
            if rest := sum(count for _, count in causes[_CAUSES:]):
                say(f"  {rest:>6,}  others")
        if figures["caveat"]:
            say(f"{name}: {figures['caveat']}", "dim")
        say()
    for warning in warnings(result.summary):
        say(warning, "yellow")
    say(f"Report, with each finding's diff: {result.path / 'report.html'}")
    if any(figures["flipped"] for figures in result.summary.values()):
        say(f"The findings, as a corpus for corpus=file: {result.path / 'findings.jsonl'}")


def _exit_code(result: Attack, most: float | None) -> int:
    if not result.complete:
        return fail(f"{result.stop_reason}\nTo go on, run the command again with out={result.path}")
    code = 0
    for name, figures in result.summary.items():
        if figures["errors_before"] == figures["selected"]:
            return fail(f"{name} gave no answer for any case: {figures['first_error']}")
        if figures["cases"] == figures["untried"] and (figures["cases"] or most is not None):
            return fail(f"no rewrite was tried on {name}, so nothing is known of how it fares")
        for goal, counts in figures["goals"].items():
            if most is not None and counts["flipped"] > most * counts["cases"]:
                say(f"{name}, {goal}: {counts['flip_rate']:.1%} flipped, over max_flipped={most:g}.", "red")
                code = 1
    return code
