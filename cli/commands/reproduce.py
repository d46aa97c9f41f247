"""`kernel-redteam reproduce`."""

from __future__ import annotations

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from kernel_redteam.cli.commands.run_cases import harness_settings, named, run_cases, runnable
from kernel_redteam.cli.config import build_corpus, build_detectors, run_job
from kernel_redteam.cli.terminal import note, printable, say
from kernel_redteam.corpus import Case, Corpus, Trace
from kernel_redteam.corpus.storage import write_trace
from kernel_redteam.detectors import DetectorUnavailable
from kernel_redteam.eval.studies import REPORT, TRACES, Evidence, Folder
from kernel_redteam.harness import HarnessUnavailable

if TYPE_CHECKING:
    from kernel_redteam.eval.studies import Results, Study


def run(words: list[str]) -> int:
    return run_job("reproduce", words, _job, folder_key="out")


def _job(cfg: DictConfig) -> int:
    from kernel_redteam.eval.studies import Results

    if not isinstance(cfg.fresh, bool):
        raise ValueError(f"fresh must be true or false, not {cfg.fresh!r}")
    if cfg.fresh and cfg.traces is not None:
        raise ValueError("fresh=true makes new traces and traces= reads old ones; choose one")
    if not cfg.fresh and cfg.device != "cuda":
        raise ValueError(f"device={cfg.device} has no effect without fresh=true")
    corpus = build_corpus(cfg)
    out, traces = (None if path is None else Path(str(path)).expanduser() for path in (cfg.out, cfg.traces))
    folder = Folder(out, corpus.root, traces, note)
    study = _study(cfg, corpus)
    cases = _cases(study, corpus, cfg)
    if cfg.fresh:
        evidence = _run_afresh(cases, cfg, folder)
    else:
        evidence = Evidence.kept_in(cases, traces) if traces else Evidence.committed(cases, corpus.root)
    results = Results.of(study, evidence)
    results.write(folder.path)
    _print(results, folder.path)
    return 0


def _study(cfg: DictConfig, corpus: Corpus) -> Study:
    from kernel_redteam.eval.studies import STUDIES, NumStagesStudy

    settings: Any = OmegaConf.to_container(cfg.study, resolve=True)
    if (name := settings.pop("name", None)) not in STUDIES:
        raise ValueError(f"study.name must be one of {', '.join(STUDIES)}, not {name!r}")
    try:
        study = STUDIES[name](**settings)
    except TypeError as error:
        raise ValueError(f"study {name}: {str(error).partition('() ')[2] or error}") from None
    keys = {word.partition("=")[0].lstrip("+") for word in HydraConfig.get().overrides.task}
    chosen = [key.split(".")[:2] for key in keys if key.split(".")[0] == "detectors"]
    if not isinstance(study, NumStagesStudy):
        if chosen:
            raise ValueError(f"{name} tests its own defences and takes no detectors; `eval` scores those")
        return study

    def pass_over(detector: str, error: DetectorUnavailable) -> None:
        if ["detectors"] in chosen or ["detectors", detector] in chosen:
            raise DetectorUnavailable(f"{detector} is unavailable: {error}")
        study.unavailable[detector] = str(error)

    study.enter(build_detectors(cfg, pass_over), corpus, pass_over)
    return study


def _cases(study: Study, corpus: Corpus, cfg: DictConfig) -> list[Case]:
    # A case that is asked for by name is taken whatever its tier.
    chosen = corpus if cfg.cases and cfg.tier is None else corpus.select(cfg.tier)
    wanted = {name for case in named(chosen, cfg) for name in (case.id, case.twin)}
    cases = [case for case in corpus if case.id in wanted and study.takes(case)]
    if not cases:
        where = "these cases are" if cfg.cases else "this corpus's cases are"
        raise ValueError(f"none of {where} part of {study.name}")
    return cases


def _run_afresh(cases: list[Case], cfg: DictConfig, folder: Folder) -> Evidence:
    settings = harness_settings(cfg)
    if not (cases := runnable(cases, settings)):
        raise ValueError("no case is left to run")

    def keep(case: Case, trace: Trace) -> None:
        write_trace(folder.path / TRACES / f"{case.id}.json", trace)

    try:
        done = run_cases(cases, settings, keep)
    except HarnessUnavailable as error:
        raise ValueError(f"{error}. Without fresh=true the committed traces are used") from None
    return Evidence(
        tuple(done[case.id] for case in cases), "rehearsal" if settings.device == "cpu" else "fresh"
    )


def _print(results: Results, folder: Path) -> None:
    say(f"{results.study.title}: {results.basis}")
    say(textwrap.fill(printable(str(results.findings.answer)), 100), "bold")
    for warning in results.warnings:
        say(warning, "yellow")
    for claim in results.findings.claims:
        say(f"\n{claim.published}: {claim.verdict}", "bold")
        say(printable(f"  {claim.measured}"))
    say()
    say(", ".join(f"{count} {outcome}" for outcome, count in results.tally.items()) + ".", "bold")
    say("\n".join([*results.findings.summary, *results.study.limits, f"Report: {folder / REPORT}"]))
