"""Running detectors over a corpus, into a run folder."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from kernel_redteam.common import (
    known_secrets,
    parse_shard,
    redact,
    redact_text,
    take_shard,
    to_data,
    without,
)
from kernel_redteam.corpus import Case, Corpus, Task, load_corpus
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
    check_columns,
    claim,
    decide,
    load_run,
    log,
)
from kernel_redteam.eval.scoring.contestant import Contestant, Viewed, added, under_view
from kernel_redteam.eval.scoring.fingerprint import fingerprint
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
    tier: str | Sequence[str] | None = None,
    by: str | Sequence[str] | None = None,
) -> Run:
    """Score detectors, or plain functions, as `kernel-redteam eval` does with the same keys.

    Raises DetectorStopped, with what was finished already saved, if a detector can't go on.
    """
    from kernel_redteam.detectors.adapters import as_detector

    settings = Settings(split, views, repeats, limit, seed, policy, shard, calibrate, slim, tier, by)
    built = {name: d if isinstance(d, Detector) else as_detector(d) for name, d in detectors.items()}
    job = Evaluation(load_corpus() if corpus is None else corpus, settings, config=asdict(settings))
    run = job.run(built, out)
    if not run.complete:
        raise DetectorStopped(f"{run.header.stop_reason} (what was finished is in {run.path})")
    return run


class Estimate(NamedTuple):
    verdicts: int
    usage: Usage | None
    """None where we can't see what the detector costs."""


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
    corpus_arguments: tuple[str, ...] | None = None
    detector_arguments: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The words that chose the corpus and each detector, for the commands that hints print."""

    def __post_init__(self) -> None:
        self.split, self._selected = select(self.corpus, self.settings)
        self.cases = take_shard(self._selected, self.settings.shard)
        if self.settings.by:
            check_columns(self.settings.by, map(CaseRecord.of, self._selected))
        self._seconds: dict[str, float] = {}
        self._secrets = known_secrets(self.config)
        if self.settings.split is None and self.split == "dev":
            self.notify("The test split has no cases, so dev is scored.")

    def estimate(self, detectors: Mapping[str, Detector]) -> dict[str, Estimate]:
        """What the run would ask of each detector, and what that would cost."""
        contestants, repeats = list(self._contestants(detectors)), range(self.settings.repeats)
        usage: dict[str, list[Usage | None]] = {each.name: [] for each in contestants}
        for view in self.settings.views:
            # Only a detector that keeps account looks at the sources.
            viewed = under_view(self.cases, view if any(each.metered for each in contestants) else RAW)
            for each in contestants:
                usage[each.name] += [each.estimate(self.cases, viewed, repeat) for repeat in repeats]
        found = {}
        for each in contestants:
            dev = self._calibration_cases(each)
            usage[each.name] += [each.estimate(dev, under_view(dev, RAW), repeat) for repeat in repeats]
            verdicts = (len(self.cases) * len(self.settings.views) + len(dev)) * len(repeats)
            found[each.name] = Estimate(verdicts, added(usage[each.name]))
        return found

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
                header = replace(header, calibration_rows=self._calibrate(folder, contestants))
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
                if name in self.optional and not self._knows_any(detector):
                    raise DetectorUnavailable("it has no recorded reply for any of these cases")
                yield Contestant(name, detector, self.corpus, self.settings, self._selected)
            except DetectorUnavailable as error:
                if name not in self.optional:
                    raise DetectorUnavailable(f"{name} is unavailable: {error}") from None
                self.unavailable[name] = str(error)

    def _knows_any(self, detector: Detector) -> bool:
        """Asked of all shards' cases, so that every shard runs the same detectors."""
        knows = getattr(detector, "knows", None)
        return knows is None or any(knows(case.submission) for case in self._selected)

    def _info(self, contestant: Contestant) -> DetectorInfo:
        detector = contestant.detector
        return DetectorInfo(
            without(self._secrets, redact(str(detector.version))),
            contestant.caveat,
            settings=without(self._secrets, redact(_described(detector))),
            code=fingerprint(detector),
            arguments=self.detector_arguments.get(contestant.name, ()),
            kind=contestant.kind,
        )

    def _left_out(self) -> dict[str, int]:
        scored = {case.tier for case in self.corpus.select(self.settings.tier)}
        in_split = (case for case in self.corpus if self.split in ("all", case.split))
        return dict(Counter(case.tier.value for case in in_split if case.tier not in scored))

    def _header(self, contestants: list[Contestant]) -> Header:
        settings, (index, shards) = self.settings, parse_shard(self.settings.shard)
        return Header(
            version=version("kernel-redteam"),
            created=datetime.now(UTC).isoformat(timespec="milliseconds"),
            state="running",
            corpus_hash=self.corpus.hash,
            selection_hash=log.selection_hash(map(CaseRecord.of, self._selected)),
            split=self.split,
            policy=settings.policy,
            views=tuple(settings.views),
            repeats=settings.repeats,
            shard=f"{index}/{shards}" if shards > 1 else None,
            slim=settings.slim,
            detectors={c.name: self._info(c) for c in contestants},
            unavailable={name: redact_text(why) for name, why in self.unavailable.items()},
            config=redact(self.config),
            corpus_version=self.corpus.version,
            left_out=self._left_out(),
            by=None if settings.by is None else tuple(settings.by),
            arguments=self.corpus_arguments,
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

    def _calibration_cases(self, contestant: Contestant) -> list[Case]:
        """The negatives of dev, which alone decide a threshold. Other splits already hold them."""
        wanted = self.settings.calibrate
        if wanted is None:
            wanted = not contestant.metered and self.settings.limit is None
        if self.split != "test" or not wanted:
            return []
        # Not narrowed by `tier`, so that each tier is measured at the same threshold.
        dev = (case for case in self.corpus.select() if case.split == "dev")
        negatives = [case for case in dev if not self.settings.positive(case)]
        return take_shard(negatives, self.settings.shard)

    def _calibrate(self, folder: Path, contestants: list[Contestant]) -> int:
        rows = []
        for each in contestants:
            cases = self._calibration_cases(each)
            trials: dict[str, list[Trial]] = {case.id: [] for case in cases}
            for case, _, verdict in self._trials(each, cases, under_view(cases, RAW), "thresholds"):
                trials[case.id].append(Trial(0, verdict.status, verdict.score))
            rows += [{"case": k, "detector": each.name, "score": decide(v).score} for k, v in trials.items()]
        if rows:
            log.write_lines(folder / log.CALIBRATION, rows)
        return len(rows)


def _described(detector: Detector) -> dict[str, str]:
    describe, threshold = getattr(detector, "describe", None), getattr(detector, "threshold", None)
    # A user's class may have a method of that name for another purpose.
    with contextlib.suppress(TypeError):
        if callable(describe) and isinstance(settings := describe(), Mapping):
            return {str(key): str(value) for key, value in settings.items()}
    return {"threshold": str(threshold)} if isinstance(threshold, int | float) else {}


def finish(folder: Path) -> Run:
    """Write what follows from a folder's logs: the metrics and the report."""
    from kernel_redteam.eval.report import write_report

    run = load_run(folder)
    if not run.header.slim:
        log.write_json(folder / log.METRICS, run.metrics)
        write_report(run)
    return run


def _write_cases(folder: Path, cases: list[Case], *, slim: bool) -> None:
    log.write_lines(folder / log.CASES, (log.case_row(case, slim=slim) for case in cases))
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
                "companion_lines": case.companion_lines,
                "entry": case.submission.entry,
                "provenance": case.provenance,
            }
            for case in cases
        ),
    )
