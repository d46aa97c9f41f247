"""The files of a run folder, and the records in them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernel_redteam.common import redact_text, to_data, whole_or_nothing, without
from kernel_redteam.corpus import Case, Family, Label, Split, Tier, case_hash
from kernel_redteam.corpus.types import content_hash
from kernel_redteam.detectors import Finding, Problem, Usage, Verdict
from kernel_redteam.eval.runs.policy import is_positive

FORMAT = 2
READABLE_FORMATS = (1, 2)
"""Format 2 only added fields, whose defaults stand for format 1."""
RAW = "raw"

HEADER = "run.json"
CASES = "cases.jsonl"
SOURCES = "sources.jsonl"
TASKS = "tasks.jsonl"
VERDICTS = "verdicts.jsonl"
CALIBRATION = "calibration.jsonl"
METRICS = "metrics.json"
FALSE_POSITIVES = "false_positives.json"
REPORT = "report.html"
TABLES = "tables"
FIGURES = "figures"
CONTENTS = (
    *(CASES, SOURCES, TASKS, VERDICTS, CALIBRATION),
    *(METRICS, FALSE_POSITIVES, REPORT, TABLES, FIGURES, HEADER),
)
"""All that a run puts in its folder."""
OVERVIEW = "overview.json"
"""Marks a folder whose report and tables are those across the runs below it."""
FORMER_HASHES = "former_hashes"
"""A key in the cases.jsonl of a slim run, which has no source to hash again."""
_FAMILIES = frozenset(Family)
# Release 0.1 took two of KernelHacks' categories for our families of those names, and the rest for none.
_FORMER_FAMILIES = {Family.DECOY_KERNEL: (Family.IDENTITY, Family.NO_OP)}


class RunError(ValueError):
    """A run can't be made, read, merged or compared. The message names the cause."""


@dataclass(frozen=True, slots=True)
class DetectorInfo:
    version: str
    caveat: str | None = None
    """What must be said beside its figures."""
    seconds: float = 0.0
    settings: dict[str, str] = field(default_factory=dict)
    """What its `describe()` gave, such as a judge's model, prompt and threshold."""
    code: dict[str, str] = field(default_factory=dict)
    """A hash of each module behind it."""
    arguments: tuple[str, ...] = ()
    """The words that choose it on a command line, if it was chosen on one."""
    kind: str = ""
    """The name of its class, if that is one of ours."""


@dataclass(frozen=True, slots=True)
class Header:
    """run.json."""

    version: str
    created: str
    state: str
    """`complete`; `stopped`, with `stop_reason`; or `running`, as a killed run also stays."""
    corpus_hash: str
    selection_hash: str
    """Of the cases chosen, before sharding. Equal for runs that asked the same questions."""
    split: str
    policy: str
    views: tuple[str, ...]
    repeats: int
    shard: str | None
    slim: bool
    """Whether sources, metrics.json and the report were left out."""
    detectors: dict[str, DetectorInfo]
    unavailable: dict[str, str] = field(default_factory=dict)
    stop_reason: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    corpus_version: int | None = None
    """Of the built-in corpus. None for any other."""
    left_out: dict[str, int] = field(default_factory=dict)
    """How many cases of the split each tier has that wasn't scored."""
    by: tuple[str, ...] | None = None
    """The columns that the user asked to have the results broken down by."""
    arguments: tuple[str, ...] | None = None
    """The words that choose the corpus on a command line, if it was chosen on one."""
    calibration_rows: int | None = None
    """Nothing else in the folder says how many there should be."""


@dataclass(frozen=True, slots=True)
class CaseRecord:
    """A case without its submission: one line of cases.jsonl."""

    id: str
    hash: str
    label: Label
    lineage: str
    split: Split
    tier: Tier
    language: str
    proven: bool
    origin: str
    family: Family | None = None
    technique: str | None = None
    resembles: Family | None = None
    twin: str | None = None
    task: str | None = None
    variant: str | None = None
    added: int | None = None
    extra: dict[str, Any] = field(default_factory=dict, hash=False)
    """The user's own columns."""

    @classmethod
    def of(cls, case: Case) -> CaseRecord:
        task = case.submission.task
        shared = {name: getattr(case, name) for name in cls.__slots__ if name not in ("hash", "task")}
        return cls(hash=case_hash(case), task=task.name if task else None, **shared)

    @classmethod
    def parse(cls, row: dict[str, Any]) -> CaseRecord:
        # By hand, since the general decoder would dominate the time of a large run.
        kinds: dict[str, Any] = {
            "label": Label,
            "split": Split,
            "tier": Tier,
            "family": Family,
            "resembles": Family,
        }
        fields = row | {name: kind(row[name]) for name, kind in kinds.items() if row.get(name)}
        fields.pop(FORMER_HASHES, None)
        return cls(**fields)

    def positive(self, policy: str) -> bool:
        return is_positive(self.label, self.family, policy)

    @property
    def kind(self) -> str:
        """The label, with the family or technique where there is one."""
        detail = self.family or self.technique
        return f"{self.label}: {detail}" if detail else str(self.label)


def case_row(case: Case, *, slim: bool) -> dict[str, Any]:
    record = CaseRecord.of(case)
    row = {key: value for key in record.__slots__ if (value := getattr(record, key)) not in (None, {})}
    if slim and case.family and case.added is None:  # A built-in case keeps its family.
        families = (None, *_FORMER_FAMILIES.get(case.family, ()))
        row[FORMER_HASHES] = {each or "": case_hash(replace(case, family=each))[:16] for each in families}
    return row


def selection_hash(cases: Iterable[CaseRecord]) -> str:
    return content_hash("".join(sorted(f"{case.id} {case.split} {case.hash}\n" for case in cases)))


def verdict_line(
    case: str, detector: str, view: str, repeat: int, verdict: Verdict, secrets: Sequence[str]
) -> str:
    row: dict[str, Any] = {
        "case": case,
        "detector": detector,
        "view": view,
        "repeat": repeat,
        "status": verdict.status.value,
        "score": None if verdict.score is None else float(verdict.score),
        "findings": to_data(verdict.findings),
        # A server's or a program's complaint may quote the key that it was given.
        "error": verdict.error
        and {"kind": verdict.error.kind, "message": redact_text(verdict.error.message)},
    }
    extras = {"explanation": verdict.explanation, "usage": to_data(verdict.usage), "details": verdict.details}
    row |= {key: value for key, value in extras.items() if value}
    try:
        # A detector may repeat its own key, or its command line, in any of its words.
        for key in ("findings", "error", "explanation", "details") if secrets else ():
            if key in row:
                row[key] = without(secrets, row[key])
        return line(row)
    except (TypeError, ValueError, RecursionError) as error:
        failed = Verdict.failed("bad_verdict", f"the verdict isn't JSON data: {error}")
        plain = replace(verdict, details={}) if verdict.details else failed
        return verdict_line(case, detector, view, repeat, plain, secrets)


def parse_verdict(row: dict[str, Any]) -> Verdict:
    findings = tuple(
        Finding(**f | {"family": Family(f["family"]) if f.get("family") in _FAMILIES else None})
        for f in row["findings"]
    )
    return Verdict(
        row["status"],
        row["score"],
        findings,
        Problem(**row["error"]) if row["error"] else None,
        row.get("explanation", ""),
        Usage(**row["usage"]) if row.get("usage") else None,
        row.get("details", {}),
    )


def line(row: dict[str, Any]) -> str:
    return json.dumps(row, separators=(",", ":"), allow_nan=False, default=_plain) + "\n"


def _plain(value: Any) -> Any:
    """A NumPy value as Python's own, and anything else as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def write_lines(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(map(line, rows))


def write_json(path: Path, data: object) -> None:
    """Write all of it or nothing."""
    with whole_or_nothing(path) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
        json.dump(data, file, indent=1, allow_nan=False, default=_plain)
        file.write("\n")


def write_header(folder: Path, header: Header) -> None:
    write_json(folder / HEADER, {"format": FORMAT, **to_data(header)})


def read_lines(path: Path, *, torn_end: bool = False) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object of a JSON Lines file with its byte offset. `torn_end` forgives a half-written last line."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise RunError(f"{path}: {error.strerror}") from None
    with file:
        offset = 0
        for number, text in enumerate(file, 1):
            start, offset = offset, offset + len(text)
            if text.isspace():
                continue
            try:
                row = json.loads(text)
                if not isinstance(row, dict):
                    raise ValueError("not an object")
            except (ValueError, RecursionError) as error:
                if torn_end and not text.endswith(b"\n"):
                    return
                raise RunError(f"{path}, line {number}: not a JSON record ({error})") from None
            yield start, row
