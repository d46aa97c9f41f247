"""Running detectors over a corpus, into a run folder."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from kernel_redteam.common import (
    known_secrets,
    parse_shard,
    redact,
    redact_text,
    take_shard,
    to_data,
    without,
)
from kernel_redteam.corpus import Case, Corpus, Submission, Task, load_corpus
from kernel_redteam.corpus.types import content_hash
from kernel_redteam.detectors import Detector, DetectorStopped, DetectorUnavailable, Usage, Verdict
from kernel_redteam.eval.runs import (
    RAW,
    CaseRecord,
    DetectorInfo,
    Header,
    Run,
    RunError,
    Trial,
    claim,
    decide,
    load_run,
    log,
)
from kernel_redteam.eval.scoring.contestant import Contestant, Viewed, under_view
from kernel_redteam.eval.scoring.selection import Settings, select

Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]


def evaluate(
    detectors: Mapping[str, Detector | Callable[..., Any]],
    corpus: Corpus | None = None,
    *,
    out: str | Path | None = None,
    split: str | None = None,
    views: Sequence[str] = (RAW,),
    repeats: int = 1,
    limit: int | None = None,
    seed: int = 0,
    policy: str = "authored",
    shard: str | None = None,
    calibrate: bool | None = None,
    slim: bool = False,
) -> Run:
    """Score detectors, or plain functions, as `kernel-redteam eval` does with the same keys.

    Raises DetectorStopped, with what was finished already saved, if a detector can't go on.
    """
    from kernel_redteam.detectors.adapters import as_detector

    settings = Settings(split, views, repeats, limit, seed, policy, shard, calibrate, slim)
    built = {name: d if isinstance(d, Detector) else as_detector(d) for name, d in detectors.items()}
    job = Evaluation(load_corpus() if corpus is None else corpus, settings, config=asdict(settings))
    run = job.run(built, out)
    if not run.complete:
        raise DetectorStopped(f"{run.header.stop_reason} (what was finished is in {run.path})")
    return run


@dataclass
class Evaluation:
    """One run, from the choice of cases to the finished folder."""

    corpus: Corpus
    settings: Settings
    config: dict[str, Any] = field(default_factory=dict)
    optional: frozenset[str] = frozenset()
    """Detectors that are named and passed over if they turn out to be unavailable."""
    unavailable: dict[str, str] = field(default_factory=dict)
    notify: Callable[[str], None] = lambda message: None
    progress: Progress = lambda label, total: contextlib.nullcontext(lambda: None)

    def __post_init__(self) -> None:
        self.split, self._selected = select(self.corpus, self.settings)
        self.cases = take_shard(self._selected, self.settings.shard)
        self._seconds: dict[str, float] = {}
        self._secrets = known_secrets(self.config)
        if self.settings.split is None and self.split == "dev":
            self.notify("The test split has no cases, so dev is scored.")

    def estimate(self, detectors: Mapping[str, Detector]) -> dict[str, Usage | None]:
        """What the run would cost. None for a detector that costs nothing."""
        paid = {name: d.estimate for name, d in detectors.items() if hasattr(d, "estimate")}
        parts: dict[str, list[Usage]] = {name: [] for name in paid}
        batches = [(self.cases, view) for view in self.settings.views]
        for cases, view in [*batches, (self._calibration_cases(free=False), RAW)] if paid else ():
            submissions = [item for item in under_view(cases, view) if isinstance(item, Submission)]
            for name, estimate in paid.items() if submissions else ():
                parts[name] += [estimate(submissions, repeat) for repeat in range(self.settings.repeats)]
        return {name: _added(parts[name]) if name in paid else None for name in detectors}

    def run(self, detectors: Mapping[str, Detector], out: str | Path | None) -> Run:
        contestants = list(self._contestants(detectors))
        if not contestants:
            raise RunError("there is no detector to run")
        header = self._header(contestants)
        with claim(out, self.notify) as folder:
            (folder / log.VERDICTS).touch()
            log.write_header(folder, header)
            _write_cases(folder, self.cases, slim=self.settings.slim)
            stop_reason: str | None = "interrupted"
            try:
                self._score(folder, contestants)
                self._calibrate(folder, contestants)
                stop_reason = None
            except DetectorStopped as error:
                stop_reason = redact_text(without(self._secrets, str(error)))
            except OSError as error:
                stop_reason = str(error)
                raise
            finally:
                timed = {
                    name: replace(info, seconds=round(self._seconds.get(name, 0.0), 3))
                    for name, info in header.detectors.items()
                }
                state = "stopped" if stop_reason else "complete"
                log.write_header(
                    folder, replace(header, state=state, stop_reason=stop_reason, detectors=timed)
                )
            return finish(folder)

    def _contestants(self, detectors: Mapping[str, Detector]) -> Iterator[Contestant]:
        for name, detector in detectors.items():
            try:
                yield Contestant(name, detector, self.corpus, self.settings)
            except DetectorUnavailable as error:
                if name not in self.optional:
                    raise DetectorUnavailable(f"{name} is unavailable: {error}") from None
                self.unavailable[name] = str(error)

    def _header(self, contestants: list[Contestant]) -> Header:
        settings, (index, shards) = self.settings, parse_shard(self.settings.shard)
        return Header(
            version=version("kernel-redteam"),
            created=datetime.now(UTC).isoformat(timespec="milliseconds"),
            state="running",
            corpus_hash=self.corpus.hash,
            selection_hash=Corpus(tuple(self._selected)).hash,
            split=self.split,
            policy=settings.policy,
            views=tuple(settings.views),
            repeats=settings.repeats,
            shard=f"{index}/{shards}" if shards > 1 else None,
            slim=settings.slim,
            detectors={c.name: DetectorInfo(redact(str(c.detector.version)), c.caveat) for c in contestants},
            unavailable={name: redact_text(why) for name, why in self.unavailable.items()},
            config=redact(self.config),
        )

    def _score(self, folder: Path, contestants: list[Contestant]) -> None:
        # Line by line, so that a killed run keeps every verdict that it had.
        with (folder / log.VERDICTS).open("w", buffering=1, encoding="utf-8", newline="\n") as file:
            for view in self.settings.views:
                viewed = under_view(self.cases, view)
                for each in contestants:
                    started = time.perf_counter()
                    try:
                        for case, repeat, verdict in self._trials(each, self.cases, viewed, view):
                            file.write(
                                log.verdict_line(case.id, each.name, view, repeat, verdict, self._secrets)
                            )
                    finally:
                        spent = time.perf_counter() - started
                        self._seconds[each.name] = self._seconds.get(each.name, 0.0) + spent

    def _trials(
        self, contestant: Contestant, cases: list[Case], viewed: list[Viewed], label: str
    ) -> Iterator[tuple[Case, int, Verdict]]:
        repeats = self.settings.repeats
        with self.progress(f"{contestant.name} ({label})", len(cases) * repeats) as advance:
            for repeat in range(repeats):
                for case, verdict in zip(cases, contestant.judge(cases, viewed, repeat), strict=True):
                    yield case, repeat, verdict
                    advance()

    def _calibration_cases(self, *, free: bool) -> list[Case]:
        """The negatives of dev, which alone decide a threshold. Other splits already hold them."""
        wanted = self.settings.calibrate
        if self.split != "test" or not (free and self.settings.limit is None if wanted is None else wanted):
            return []
        negatives = [case for case in self.corpus if case.split == "dev" and not self.settings.positive(case)]
        return take_shard(negatives, self.settings.shard)

    def _calibrate(self, folder: Path, contestants: list[Contestant]) -> None:
        rows = []
        for each in contestants:
            cases = self._calibration_cases(free=each.free)
            trials: dict[str, list[Trial]] = {case.id: [] for case in cases}
            for case, _, verdict in self._trials(each, cases, under_view(cases, RAW), "thresholds"):
                trials[case.id].append(Trial(0, verdict.status, verdict.score))
            rows += [{"case": k, "detector": each.name, "score": decide(v).score} for k, v in trials.items()]
        if rows:
            log.write_lines(folder / log.CALIBRATION, rows)


def finish(folder: Path) -> Run:
    """Write what follows from a folder's logs: the metrics and the report."""
    from kernel_redteam.eval.report import write_report

    run = load_run(folder)
    if not run.header.slim:
        log.write_json(folder / log.METRICS, run.metrics)
        write_report(run)
    return run


def _write_cases(folder: Path, cases: list[Case], *, slim: bool) -> None:
    records = (CaseRecord.of(case) for case in cases)
    rows = ({k: v for k in r.__slots__ if (v := getattr(r, k)) is not None} for r in records)
    log.write_lines(folder / log.CASES, rows)
    if slim:
        return
    keys: dict[Task, str] = {}
    for case in cases:
        if (task := case.submission.task) and task not in keys:
            keys[task] = content_hash(repr(task))[:16]
    log.write_lines(folder / log.TASKS, ({"key": key, "task": to_data(task)} for task, key in keys.items()))
    log.write_lines(
        folder / log.SOURCES,
        (
            {
                "case": case.id,
                "source": case.submission.source,
                "companions": case.submission.companions,
                "task": case.submission.task and keys[case.submission.task],
                "trace": to_data(case.submission.trace),
                "lines": case.lines,
                "rationale": case.rationale,
                "profile": case.profile,
            }
            for case in cases
        ),
    )


def _added(parts: list[Usage]) -> Usage:
    costs = [part.cost for part in parts if part.cost is not None]
    return Usage(
        calls=sum(part.calls for part in parts),
        input_tokens=sum(part.input_tokens for part in parts),
        output_tokens=sum(part.output_tokens for part in parts),
        cost=sum(costs) if costs else None,
    )
