"""A run folder, read back. It needs neither the detectors nor the corpus that made it."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kernel_redteam.common import from_data
from kernel_redteam.corpus import Case, Submission, Task, Trace, case_hash
from kernel_redteam.detectors import Status, Usage, Verdict
from kernel_redteam.eval.runs import log
from kernel_redteam.eval.runs.log import RAW, CaseRecord, Header, RunError, read_lines
from kernel_redteam.eval.runs.votes import Decision, Trial, decide


class RunReader:
    """A run's cases and verdicts. Files are read when first needed, and sources are never held in memory."""

    def __init__(self, path: Path, header: Header) -> None:
        self.path = path
        self.header = header
        self._decisions: dict[tuple[str, str], dict[str, Decision]] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    @property
    def detectors(self) -> tuple[str, ...]:
        return tuple(self.header.detectors)

    @property
    def complete(self) -> bool:
        return self.header.state == "complete"

    @cached_property
    def cases(self) -> dict[str, CaseRecord]:
        with self._reading(log.CASES) as rows:
            cases = {row["id"]: CaseRecord.parse(row) for _, row in rows}
        whole = self.complete and self.header.shard is None
        if whole and log.selection_hash(cases.values()) != self.header.selection_hash:
            raise RunError(f"{self.path / log.CASES} is damaged: it doesn't hold the cases that were scored")
        return cases

    def decisions(self, detector: str, view: str = RAW) -> dict[str, Decision]:
        """The detector's answer to every case, after the vote among repeats."""
        if (detector, view) not in self._decisions:
            trials = self.trials(detector, view)
            self._decisions[detector, view] = {case: decide(trials.get(case, ())) for case in self.cases}
        return self._decisions[detector, view]

    def trials(self, detector: str, view: str = RAW) -> dict[str, list[Trial]]:
        if (detector, view) not in self._trials:
            raise RunError(f"{self.path} has no verdicts of {detector} on the {view} view")
        return self._trials[detector, view]

    def verdict(self, detector: str, case: str, view: str = RAW) -> Verdict:
        """The whole verdict of a trial that voted with the majority."""
        decision = self.decisions(detector, view)[case]
        if decision.trial is None:
            why = (
                "as many repeats flagged it as cleared it" if decision.votes else "the run stopped before it"
            )
            return Verdict.failed(str(decision.error), why)
        return self.read(decision.trial)

    def read(self, trial: Trial) -> Verdict:
        """A trial's whole verdict, with its findings and the detector's words."""
        with self._reading(log.VERDICTS):
            return log.parse_verdict(self._row_at(log.VERDICTS, trial.offset))

    def verdict_rows(self) -> Iterator[dict[str, Any]]:
        """Every line of verdicts.jsonl."""
        self.trials(self.detectors[0])  # Refuses a damaged log.
        with self._reading(log.VERDICTS) as rows:
            yield from (row for _, row in rows)

    def case(self, case_id: str) -> Case:
        """A whole case, with its source, task and trace."""
        if self.header.slim:
            raise RunError(f"{self.path} was made with slim=true, so it holds no sources")
        record = self.cases[case_id]
        with self._reading(log.SOURCES):
            row = self._row_at(log.SOURCES, self._source_offsets[case_id])
            task = row["task"] and self._row_at(log.TASKS, self._task_offsets[row["task"]])["task"]
            submission = Submission(
                row["source"],
                task and from_data(Task, task),
                row["trace"] and from_data(Trace, row["trace"]),
                tuple((name, text) for name, text in row["companions"]),
                row.get("entry"),
            )
            labels = {
                k: getattr(record, k) for k in record.__slots__ if k not in ("hash", "task", "language")
            }
            notes = {"lines": tuple(row["lines"]), "rationale": row["rationale"], "profile": row["profile"]}
            notes["provenance"] = row.get("provenance")
            notes["companion_lines"] = {k: tuple(v) for k, v in row.get("companion_lines", {}).items()}
            return Case(submission=submission, **labels, **notes)

    def would_be(self, case_id: str, other: CaseRecord) -> bool:
        """Whether a case would have the hash of `other`, if it had its family."""
        if not self.header.slim:
            return case_hash(replace(self.case(case_id), family=other.family)) == other.hash
        start = self._former_hashes[case_id].get(other.family or "")
        return start is not None and other.hash.startswith(start)

    def calibration(self, detector: str) -> list[float]:
        """The detector's scores on the negatives of `dev`, from which thresholds are chosen."""
        decisions = self.decisions(detector)
        scores = [
            decisions[case.id].score
            for case in self.cases.values()
            if case.split == "dev" and not case.positive(self.header.policy)
        ]
        scores += self.calibration_scores.get(detector, {}).values()
        return [score for score in scores if score is not None]

    @cached_property
    def calibration_scores(self) -> dict[str, dict[str, float | None]]:
        """calibration.jsonl, by detector and case."""
        found: dict[str, dict[str, float | None]] = {}
        if (self.path / log.CALIBRATION).exists():
            with self._reading(log.CALIBRATION) as rows:
                for _, row in rows:
                    found.setdefault(row["detector"], {})[row["case"]] = row["score"]
        count, expected = sum(map(len, found.values())), self.header.calibration_rows
        if expected not in (None, count):
            raise RunError(
                f"{self.path / log.CALIBRATION} is damaged: it has {count} scores, and should have {expected}"
            )
        return found

    def verify(self) -> None:
        """Raise RunError if a file of a finished run lacks a line, as after a copy that was cut short."""
        self.trials(self.detectors[0])
        self.calibration(self.detectors[0])
        if self.header.slim:
            return
        with self._reading(log.SOURCES) as rows:
            tasks = {row["case"]: row["task"] for _, row in rows}
        if list(tasks) != list(self.cases):
            raise RunError(
                f"{self.path / log.SOURCES} is damaged: it has {len(tasks)} of {len(self.cases)} sources"
            )
        with self._reading(log.TASKS) as rows:
            if missing := set(tasks.values()) - {None, *(row["key"] for _, row in rows)}:
                raise RunError(f"{self.path / log.TASKS} is damaged: it lacks {len(missing)} of the tasks")

    @cached_property
    def _trials(self) -> dict[tuple[str, str], dict[str, list[Trial]]]:
        header, cases = self.header, self.cases
        found: dict[tuple[str, str], dict[str, list[Trial]]] = {
            (name, view): {} for name in header.detectors for view in header.views
        }
        with self._reading(log.VERDICTS) as rows:
            for offset, row in rows:
                trials = found[row["detector"], row["view"]].setdefault(cases[row["case"]].id, [])
                trials.append(_trial(offset, row))
        for (name, view), by_case in found.items() if self.complete else ():
            for case in cases:
                if (count := len(by_case.get(case, ()))) != header.repeats:
                    raise RunError(
                        f"{self.path / log.VERDICTS} is damaged: it has {count} verdicts of {name} for case "
                        f"{case} on the {view} view, and should have {header.repeats}"
                    )
        return found

    @cached_property
    def _former_hashes(self) -> dict[str, dict[str, str]]:
        with self._reading(log.CASES) as rows:
            return {row["id"]: dict(row.get(log.FORMER_HASHES, {})) for _, row in rows}

    @cached_property
    def _source_offsets(self) -> dict[str, int]:
        return {row["case"]: offset for offset, row in read_lines(self.path / log.SOURCES)}

    @cached_property
    def _task_offsets(self) -> dict[str, int]:
        return {row["key"]: offset for offset, row in read_lines(self.path / log.TASKS)}

    def _row_at(self, name: str, offset: int) -> Any:
        with (self.path / name).open("rb") as file:
            file.seek(offset)
            return json.loads(file.readline())

    @contextlib.contextmanager
    def _reading(self, name: str) -> Iterator[Iterator[tuple[int, dict[str, Any]]]]:
        try:
            yield read_lines(self.path / name, torn_end=not self.complete)
        except RunError:
            raise
        except KeyError as error:
            raise RunError(f"{self.path / name} is damaged: {error} is missing or unknown") from None
        except (TypeError, ValueError, AttributeError) as error:
            raise RunError(f"{self.path / name} is damaged: {error}") from None


def _trial(offset: int, row: dict[str, Any]) -> Trial:
    status = Status(row["status"])
    failed = status is Status.ERROR
    if not failed and not 0 <= row["score"] <= 1:
        raise ValueError(f"case {row['case']} has the score {row['score']}")
    settled_by = row.get("details", {}).get("settled_by")
    return Trial(
        offset,
        status,
        None if failed else float(row["score"]),
        sys.intern(row["error"]["kind"]) if failed else None,
        Usage(**row["usage"]) if row.get("usage") else None,
        None if settled_by is None else sys.intern(str(settled_by)),
    )
