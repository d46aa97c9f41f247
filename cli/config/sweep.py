"""`--multirun`, through Hydra's sweeper and whichever launcher is configured."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import RunMode
from omegaconf import DictConfig

from kernel_redteam.cli.terminal import answered, note
from kernel_redteam.common import redact_text
from kernel_redteam.eval.runs import new_folder

# Hydra's logs and saved configurations would repeat any secret given on the command line.
_QUIET = {"hydra.output_subdir": "null", "hydra/job_logging": "none", "hydra/hydra_logging": "none"}


@dataclass(frozen=True)
class _SweepJob:
    """One job of a sweep. A launcher may pickle it and run it on another machine."""

    job: Callable[[DictConfig], int]
    folder_key: str | None

    def __call__(self, cfg: DictConfig) -> int:
        hydra = HydraConfig.get()
        note(f"job {hydra.job.num}: {redact_text(' '.join(hydra.overrides.task))}")
        if self.folder_key:
            cfg[self.folder_key] = hydra.runtime.output_dir
        return answered(lambda: self.job(cfg))


def sweep(name: str, overrides: list[str], job: Callable[[DictConfig], int], folder_key: str | None) -> int:
    """Run every job, and return the worst exit code."""
    hydra = GlobalHydra.instance().hydra
    assert hydra is not None
    hydra.compose_config(name, overrides, RunMode.MULTIRUN)  # A mistake should leave no folder behind.
    given = {o.key_or_group: o for o in OverridesParser.create().parse_overrides(overrides)}
    defaults = dict(_QUIET)
    folder = given.get(folder_key or "")
    if folder and (folder.is_sweep_override() or "${" in folder.get_value_element_as_str()):
        folder = folder_key = None  # The user already tells the jobs' folders apart.
    if folder and folder.value() is not None:
        defaults["hydra.sweep.dir"] = folder.get_value_element_as_str()
    elif "hydra.sweep.dir" not in given:
        defaults["hydra.sweep.dir"] = QuotedString(str(new_folder()), Quote.single).with_quotes()
    overrides = [*overrides, *(f"{key}={value}" for key, value in defaults.items() if key not in given)]

    settings = hydra.compose_config(name, overrides, RunMode.MULTIRUN).hydra
    root = Path(settings.sweep.dir)
    remote = "submitit" in settings.launcher._target_
    if remote:
        note(f"Submitting jobs. Their output goes to {root / '.submitit'}")
    try:
        batches = hydra.multirun(name, _SweepJob(job, folder_key), overrides)
    finally:
        _tidy(root)
    # Only now: the queued jobs of an interrupted sweep still need theirs.
    for pickled in root.glob(".submitit/*/*.pkl"):
        pickled.unlink()
    results = [result for batch in batches for result in batch]
    for number, result in enumerate(results if remote else ()):
        note(f"job {number}: {redact_text(' '.join(result.overrides))}: exit code {result.return_value}")
    return max((int(result.return_value) for result in results), default=0)


def _tidy(root: Path) -> None:
    """Remove Hydra's copy of the command line, and folders left empty."""
    (root / "multirun.yaml").unlink(missing_ok=True)
    for folder in (*root.glob("[0-9]*"), root):
        with contextlib.suppress(OSError):
            folder.rmdir()
