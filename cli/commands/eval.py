"""`kernel-redteam eval`."""

from __future__ import annotations

import dataclasses
import re
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from kernel_redteam.cli.config import build_corpus, build_detectors, run_job
from kernel_redteam.cli.terminal import fail, note, print_table, progress, say
from kernel_redteam.detectors import DetectorUnavailable

if TYPE_CHECKING:
    from kernel_redteam.detectors import Usage


def run(words: list[str]) -> int:
    return run_job("eval", words, _job, folder_key="out")


def _job(cfg: DictConfig) -> int:
    from kernel_redteam.cli.terminal import print_summary
    from kernel_redteam.eval.scoring import Evaluation, Settings

    config: Any = OmegaConf.to_container(cfg, resolve=True)
    settings = Settings(**{field.name: config[field.name] for field in dataclasses.fields(Settings)})
    if not isinstance(cfg.dry_run, bool):
        raise ValueError(f"dry_run must be true or false, not {cfg.dry_run!r}")
    optional = _not_asked_for(cfg)
    unavailable: dict[str, str] = {}

    def pass_over(name: str, error: DetectorUnavailable) -> None:
        if name not in optional:
            raise DetectorUnavailable(f"{name} is unavailable: {error}")
        unavailable[name] = str(error)

    detectors = build_detectors(cfg, pass_over)
    job = Evaluation(build_corpus(cfg), settings, config, optional, unavailable, note, progress)
    if cfg.dry_run:
        _print_estimate(len(job.cases), job.estimate(detectors))
        return 0
    result = job.run(detectors, None if cfg.out is None else str(cfg.out))
    print_summary(result)
    if not result.complete:
        return fail(f"{result.header.stop_reason}\nWhat was finished is in {result.path}")
    return 0


def _not_asked_for(cfg: DictConfig) -> frozenset[str]:
    """The detectors that are here only because the default list has them."""
    hydra = HydraConfig.get()
    keys = [word.partition("=")[0].lstrip("+") for word in hydra.overrides.task]
    if "detectors" in keys or hydra.job.config_name != "eval":
        return frozenset()
    configured = {match[1] for key in keys if (match := re.match(r"detectors\.([^.]+)", key))}
    return frozenset(map(str, cfg.get("detectors") or ())) - configured


def _print_estimate(cases: int, estimates: dict[str, Usage | None]) -> None:
    from kernel_redteam.cli.terminal import money

    print_table(
        ["detector", "calls", "tokens in", "tokens out", "cost"],
        (
            [name, f"{u.calls:,}", f"{u.input_tokens:,}", f"{u.output_tokens:,}", money(u.cost)]
            if u
            else [name, 0, 0, 0, "free"]
            for name, u in estimates.items()
        ),
        title=f"Estimate for {cases:,} cases",
    )
    say("Dry run: no detector was called, and no run was written.")
