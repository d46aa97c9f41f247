"""`kernel-redteam eval`."""

from __future__ import annotations

import dataclasses
import re
from functools import partial
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from kernel_redteam.cli.config import build_corpus, build_detectors, chosen_by, run_job
from kernel_redteam.cli.terminal import fail, note, progress, say
from kernel_redteam.detectors import DetectorUnavailable


def run(words: list[str]) -> int:
    return run_job("eval", words, partial(_job, words), folder_key="out")


def _job(words: list[str], cfg: DictConfig) -> int:
    from kernel_redteam.cli.terminal import print_estimate, print_summary
    from kernel_redteam.eval.scoring import Evaluation, Settings

    config: Any = OmegaConf.to_container(cfg, resolve=True)
    settings = Settings(
        **{field.name: config[field.name] for field in dataclasses.fields(Settings) if field.name in config}
    )
    if not isinstance(cfg.dry_run, bool):
        raise ValueError(f"dry_run must be true or false, not {cfg.dry_run!r}")
    optional = _not_asked_for(cfg)
    unavailable: dict[str, str] = {}

    def pass_over(name: str, error: DetectorUnavailable) -> None:
        if name not in optional:
            raise DetectorUnavailable(f"{name} is unavailable: {error}")
        unavailable[name] = str(error)

    detectors = build_detectors(cfg, pass_over)
    arguments = chosen_by(words, config)
    job = Evaluation(build_corpus(cfg), settings, config, optional, unavailable, note, progress, *arguments)
    if cfg.dry_run:
        estimates = job.estimate(detectors)
        for name, why in unavailable.items():
            say(f"Not run: {name} ({why})", "yellow")
        usage = {name: each.usage for name, each in estimates.items()}
        print_estimate(len(job.cases), usage, {name: each.verdicts for name, each in estimates.items()})
        return 0
    result = job.run(detectors, None if cfg.out is None else str(cfg.out))
    if not result.complete and not any(result.trials(name) for name in result.detectors):
        return fail(str(result.header.stop_reason))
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
