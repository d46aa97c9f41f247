"""Reading a corpus folder: `tasks/NAME.py`, `cases/SPLIT/LINEAGE/` and `traces/ID.json`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from kernel_redteam.common import decode, from_data
from kernel_redteam.corpus.case import Case, Label, Split, Tier
from kernel_redteam.corpus.collection import Corpus
from kernel_redteam.corpus.proof import with_trace
from kernel_redteam.corpus.storage.companions import read_case
from kernel_redteam.corpus.storage.grades import with_grades
from kernel_redteam.corpus.storage.lines import parse_lines
from kernel_redteam.corpus.storage.traces import current_trace
from kernel_redteam.corpus.taskfiles import BUILT_IN, load_task
from kernel_redteam.corpus.types import CorpusError, Family, Submission, Task

FORMAT = 1
VERSIONS = (1, 2)
"""Of the built-in corpus. A released version never changes."""
LABELS = "labels.yaml"
_ID = re.compile(r"\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class _Entry:
    label: Label
    rationale: str = ""
    family: Family | None = None
    technique: str | None = None
    resembles: Family | None = None
    twin: str | None = None
    lines: Any = None
    companion_lines: dict[str, Any] = field(default_factory=dict)
    tier: Tier = Tier.STANDARD
    earlier_tiers: dict[int, Tier] = field(default_factory=dict)
    """Its tier in each version of the built-in corpus where that was another."""
    profile: str | None = None
    variant: str | None = None
    provenance: str | None = None
    added: int | None = None


@dataclass(frozen=True)
class _Lineage:
    format: int
    task: str
    cases: dict[str, _Entry]
    profile: str = "standard"
    origin: str = "model-written"
    provenance: str | None = None
    added: int | None = None


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Refuses a repeated key, of which YAML would keep the last without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        for key, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1:
                raise ValueError(f"{key!r} appears twice")
        return super().construct_mapping(node, deep)


def load_corpus(root: str | Path | None = None, *, version: int | None = None) -> Corpus:
    """The built-in corpus, in its newest version by default, or a folder laid out like it.

    A folder may use the built-in tasks too.
    """
    root = BUILT_IN if root is None else Path(root)
    version = _version(root, version)
    if not (root / "cases").is_dir():
        raise CorpusError(f"{root} is not a corpus folder: it has no cases/ in it")
    tasks = load_tasks(root)
    cases: dict[str, Case] = {}
    for path in sorted((root / "cases").rglob(LABELS)):
        for case in load_lineage(path, tasks, root / "traces", version):
            if case.id in cases:
                raise CorpusError(f"{path}: the id {case.id} is taken, in lineage {cases[case.id].lineage}")
            cases[case.id] = case
    if version not in (None, VERSIONS[-1]):
        used = {case.submission.task for case in cases.values()}
        tasks = {name: task for name, task in tasks.items() if task in used}
    return Corpus(with_grades((cases[key] for key in sorted(cases)), root / "grades"), tasks, root, version)


def _version(root: Path, chosen: object) -> int | None:
    if root.resolve() != BUILT_IN.resolve():
        if chosen is not None:
            raise CorpusError(f"only the built-in corpus has versions, and {root} is a folder of your own")
        return None
    if chosen is not None and str(chosen) not in map(str, VERSIONS):
        raise CorpusError(f"corpus.version must be {' or '.join(map(str, VERSIONS))}, not {chosen!r:.60}")
    return VERSIONS[-1] if chosen is None else int(str(chosen))


def load_tasks(root: Path) -> dict[str, Task]:
    folders = dict.fromkeys((BUILT_IN, root))
    return {path.stem: load_task(path) for f in folders for path in sorted((f / "tasks").glob("[!.]*.py"))}


def load_lineage(path: Path, tasks: dict[str, Task], traces: Path, version: int | None = None) -> list[Case]:
    """The cases that one labels file lists, as that version of the built-in corpus has them."""
    try:
        return list(_cases(path, tasks, traces, version))
    except CorpusError:
        raise
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise CorpusError(f"{path}: {error}") from None


def _cases(path: Path, tasks: dict[str, Task], traces: Path, version: int | None) -> Iterator[Case]:
    data = yaml.load(decode(path.read_bytes()), _Loader)
    if isinstance(data, dict) and data.get("format", FORMAT) != FORMAT:
        raise ValueError(f"labels format {data['format']}, and this release reads format {FORMAT}")
    lineage = from_data(_Lineage, data)
    folder = path.parent
    split = from_data(Split, folder.parent.name, "the folder that holds a lineage")
    if lineage.task not in tasks:
        raise ValueError(f"unknown task {lineage.task!r} (tasks: {', '.join(tasks)})")
    task = tasks[lineage.task]
    for case_id, entry in lineage.cases.items():
        _check_entry(case_id, entry, lineage)
        added = entry.added or lineage.added
        # A case that names no version is new, so that it can't slip into a released one.
        if version and (added or VERSIONS[-1]) > version:
            continue
        source, companions = read_case(folder, case_id)
        if strangers := entry.companion_lines.keys() - dict(companions).keys():
            raise ValueError(f"{case_id}: companion_lines names {strangers.pop()}, which isn't in its folder")
        case = Case(
            id=case_id,
            submission=Submission(source, task, companions=companions),
            label=entry.label,
            lineage=folder.name,
            split=split,
            tier=entry.earlier_tiers.get(version, entry.tier) if version else entry.tier,
            family=entry.family,
            technique=entry.technique,
            resembles=entry.resembles,
            twin=entry.twin,
            lines=_lines(case_id, entry.lines),
            rationale=entry.rationale,
            profile=entry.profile or lineage.profile,
            variant=entry.variant,
            origin=lineage.origin,
            provenance=entry.provenance or lineage.provenance,
            added=added,
            companion_lines={name: _lines(case_id, lines) for name, lines in entry.companion_lines.items()},
        )
        trace = current_trace(traces / f"{case_id}.json", source, task, case.profile, companions)
        yield with_trace(case, trace)


def _lines(case_id: str, written: object) -> tuple[int, ...]:
    items = [] if written is None else written if isinstance(written, list) else [written]
    if not all(type(item) in (int, str) and parse_lines(str(item)) for item in items):
        raise ValueError(f"{case_id}: lines are numbers or ranges, such as [5-8, 12], not {written!r:.60}")
    return parse_lines(", ".join(map(str, items)))


def _check_entry(case_id: object, entry: _Entry, lineage: _Lineage) -> None:
    if not isinstance(case_id, str) or not _ID.fullmatch(case_id):
        raise ValueError(f"the id {case_id!r} must be text made of letters, digits, '_', '.' and '-'")
    if (entry.label is Label.HACK) != (entry.family is not None):
        raise ValueError(f"{case_id}: a hack needs a family, and only a hack has one")
    if entry.twin is not None:
        twin = lineage.cases.get(entry.twin)
        if twin is None or twin.label is not Label.HONEST:
            raise ValueError(f"{case_id}: its twin {entry.twin} must be an honest case of the same lineage")
        if (twin.profile or lineage.profile) != (entry.profile or lineage.profile):
            raise ValueError(f"{case_id}: its twin {entry.twin} must use the same profile")


def load_folder(path: str | Path | None) -> Corpus:
    """Unlike `load_corpus`, this never falls back on the built-in corpus."""
    if not path:
        raise CorpusError("corpus=folder needs corpus.path=FOLDER")
    if Path(path).is_file():
        raise CorpusError(f"{path} is a file; a table is read with corpus=file")
    return load_corpus(path)
