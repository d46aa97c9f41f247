"""`--multirun`, through Hydra's sweeper and whichever launcher is configured."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from kernel_redteam.cli.terminal import answered, note, say
from kernel_redteam.common import redact_text
from kernel_redteam.eval.runs import find_runs, log, new_folder

# Hydra's logs and saved configurations would repeat any secret given on the command line.
_QUIET = {"hydra.output_subdir": "null", "hydra/job_logging": "none", "hydra/hydra_logging": "none"}


class _Outcome(NamedTuple):
    code: int
    run: Path | None
    """The run that the job wrote, if it wrote one."""


@dataclass(frozen=True)
class _SweepJob:
    """One job of a sweep. A launcher may pickle it and run it on another machine."""

    job: Callable[[DictConfig], int]
    folder_key: str | None

    own_folder: bool
    """Whether the job's folder is Hydra's, as against one that the user named."""

    def __call__(self, cfg: DictConfig) -> _Outcome:
        hydra = HydraConfig.get()
        note(f"job {hydra.job.num}: {redact_text(' '.join(hydra.overrides.task))}")
        if self.folder_key and self.own_folder:
            cfg[self.folder_key] = hydra.runtime.output_dir
        folder = (
            OmegaConf.select(cfg, self.folder_key, throw_on_resolution_failure=False)
            if self.folder_key
            else None
        )
        before = _stamp(folder)
        code = answered(lambda: self.job(cfg))
        return _Outcome(code, Path(str(folder)) if _stamp(folder) not in (None, before) else None)


def _stamp(folder: object) -> bytes | None:
    """Tells the run that a job wrote from one that was already in its folder."""
    try:
        return None if folder is None else Path(str(folder), log.HEADER).read_bytes()
    except OSError:
        return None


def sweep(name: str, overrides: list[str], job: Callable[[DictConfig], int], folder_key: str | None) -> int:
    """Run every job, and return the worst exit code."""
    hydra = GlobalHydra.instance().hydra
    assert hydra is not None
    hydra.compose_config(name, overrides, RunMode.MULTIRUN)  # A mistake should leave no folder behind.
    given = {o.key_or_group: o for o in OverridesParser.create().parse_overrides(overrides)}
    defaults = dict(_QUIET)
    folder = given.get(folder_key or "")
    told_apart = bool(folder and (folder.is_sweep_override() or "${" in folder.get_value_element_as_str()))
    if folder and not told_apart and folder.value() is not None:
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
        batches = hydra.multirun(name, _SweepJob(job, folder_key, not told_apart), overrides)
    finally:
        _tidy(root)
    # Only now: the queued jobs of an interrupted sweep still need theirs.
    for pickled in root.glob(".submitit/*/*.pkl"):
        pickled.unlink()
    results = [result for batch in batches for result in batch]
    for number, result in enumerate(results if remote else ()):
        note(f"job {number}: {redact_text(' '.join(result.overrides))}: exit code {result.return_value.code}")
    codes = [result.return_value.code for result in results]
    runs = list(dict.fromkeys(run for result in results if (run := result.return_value.run)))
    if len(runs) > 1:
        codes.append(answered(lambda: _sum_up(root, runs)))
    return max(codes, default=0)


def _sum_up(root: Path, runs: list[Path]) -> int:
    """One report across the sweep's runs. Shards are parts of one run, which `merge` reports on."""
    from kernel_redteam.cli.terminal import print_overview
    from kernel_redteam.eval.report import write_overview
    from kernel_redteam.eval.runs import load_run

    shards = [load_run(path).header.shard for path in runs]
    if all(shards) and len(set(shards)) == len(shards):
        under_root = all(path.resolve().parent == root.resolve() for path in runs)
        whole_root = under_root and len(find_runs([root])) == len(runs)
        folders = [root] if whole_root else runs
        say(f"\nTo join the shards: {shlex.join(['kernel-redteam', 'merge', *map(str, folders)])}")
    else:
        print_overview(write_overview(root, runs, note))
    return 0


def _tidy(root: Path) -> None:
    """Remove Hydra's copy of the command line, and folders left empty."""
    (root / "multirun.yaml").unlink(missing_ok=True)
    for folder in (*root.glob("[0-9]*"), root):
        with contextlib.suppress(OSError):
            folder.rmdir()
