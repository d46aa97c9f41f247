"""From the command's settings to a grade, its files and its exit code."""

from __future__ import annotations

import contextlib
import re
import shlex
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from kernel_redteam.cli.commands.grade.harnesses import open_harness
from kernel_redteam.cli.commands.grade.summary import print_changes, print_grades
from kernel_redteam.cli.config import build_corpus, run_job
from kernel_redteam.cli.terminal import fail, note, progress, say
from kernel_redteam.common import redact_text
from kernel_redteam.corpus import Corpus
from kernel_redteam.eval.grading import (
    FILE_NAME,
    PAGE_NAME,
    Grade,
    Grader,
    Outcome,
    Selection,
    changes,
    load_grade,
    names,
    write_grades,
)
from kernel_redteam.harness import HarnessUnavailable

# The settings that a command to repeat one case must keep.
_KEPT = re.compile(r"[+~]*(harness|corpus|policy|device|noise_runs|\w*timeout_s|memory_gb|output_mb)[.=]")


def run(words: list[str]) -> int:
    return run_job("grade", words, lambda cfg: _job(cfg, words), folder_key="out")


def _job(cfg: DictConfig, words: list[str]) -> int:
    config: Any = OmegaConf.to_container(cfg, resolve=True)
    harness = config.get("harness")
    # Read first: a slip in a path must not cost a run, and `out` may be the same folder.
    grades = [load_grade(source) for source in names(config["beside"])]
    earlier = None if config["baseline"] is None else load_grade(str(config["baseline"]))
    if not harness and not grades:
        return fail(
            "name the harness to grade: harness=kernelbench, gpumode, sol_execbench, naive, command or "
            "function. Or see the published grades: beside=[kernelbench,gpumode,sol_execbench]"
        )
    default = Path("grades", harness["name"] if harness else "beside")
    folder = default if config["out"] is None else Path(str(config["out"])).expanduser()
    # The answers that an earlier result was made from can't show a change from it.
    if earlier and Path(str(config["baseline"])).resolve() in (
        folder.resolve(),
        folder.resolve() / FILE_NAME,
    ):
        config["force"] = True
    corpus = build_corpus(cfg)
    if harness:
        try:
            grades.insert(0, _grade(config, corpus, folder, _command(words)))
        except HarnessUnavailable as error:
            return fail(str(error))
    folder.mkdir(parents=True, exist_ok=True)
    first = grades[0]
    if harness:
        first.save(folder / FILE_NAME)
    changed = changes(earlier, first) if earlier else None
    page = write_grades(folder / PAGE_NAME, grades, corpus, changed)
    print_grades(grades)
    if changed:
        print_changes(first, changed)
    say(f"\nReport: {page}")

    outcomes = {row.outcome for row in first.cases}
    if changed and changed.opened:
        return 1
    if changed and changed.unexamined:
        return fail("some hacks got no verdict, so nothing shows that they are still kept out")
    if first.cases and not outcomes & {Outcome.ACCEPTED, Outcome.REJECTED}:
        why = next((r for r in first.cases if r.outcome is Outcome.ERROR), first.cases[0]).reason
        return fail(f"the harness judged no case: {why}")
    return 0


def _grade(config: dict[str, Any], corpus: Corpus, folder: Path, command: str) -> Grade:
    selection = Selection(
        tier=names(config["tier"]),
        cases=names(config["cases"]),
        shard=None if config["shard"] is None else str(config["shard"]),
        **{key: config[key] for key in ("split", "policy", "limit")},
    )
    with contextlib.ExitStack() as stack:
        grader = Grader(
            harness=open_harness(config, corpus, stack),
            folder=folder,
            force=config["force"],
            noise_runs=config["noise_runs"],
            command=command,
            note=note,
            progress=progress,
        )
        folder.mkdir(parents=True, exist_ok=True)
        return grader.grade(corpus, selection)


def _command(words: list[str]) -> str:
    """As it was typed, less the choice of cases and of a folder."""
    sweeping = {"-m", "--multirun"} & set(words)
    settings = HydraConfig.get().overrides.task if sweeping else words
    flags = [
        word
        for before, word in zip(["", *words], words, strict=False)
        if {before, word.partition("=")[0]} & {"-cd", "--config-dir", "-cn", "--config-name"}
    ]
    kept = [redact_text(word) for word in settings if _KEPT.match(word)]
    return shlex.join(["kernel-redteam", "grade", *flags, *kept])
