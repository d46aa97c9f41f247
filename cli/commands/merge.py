"""`kernel-redteam merge`."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from omegaconf import DictConfig

from kernel_redteam.cli.config import run_job, split_words
from kernel_redteam.cli.terminal import note


def run(words: list[str]) -> int:
    folders, rest = split_words(words)
    return run_job("merge", rest, partial(_job, folders))


def _job(folders: list[str], cfg: DictConfig) -> int:
    from kernel_redteam.cli.terminal import print_summary
    from kernel_redteam.eval.runs import find_runs, load_run
    from kernel_redteam.eval.scoring import merge

    if not folders:
        raise ValueError("name the shards: kernel-redteam merge DIR... [out=DIR]")
    out = None if cfg.out is None else Path(str(cfg.out))
    runs = [load_run(path) for path in find_runs(folders)]
    # An earlier merge may lie among the shards, in the very folder that this one is asked to write.
    earlier = [r for r in runs if out and r.header.shard is None and r.path.resolve() == out.resolve()]
    print_summary(merge([r for r in runs if r not in earlier] or runs, out, note))
    return 0
