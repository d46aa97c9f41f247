"""A user's table of labelled kernels, as a corpus."""

from __future__ import annotations

import ast
import functools
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from kernel_redteam.corpus.case import Case, Label, Scalar, Split, Tier
from kernel_redteam.corpus.collection import Corpus
from kernel_redteam.corpus.rows import EXTRA_PREFIX, OWN_KEYS, VERSION_COLUMN, key
from kernel_redteam.corpus.storage.cells import ABSENT, as_code, as_files, as_text, as_word, type_columns
from kernel_redteam.corpus.storage.companions import Companions, checked
from kernel_redteam.corpus.storage.exporting import FORMAT
from kernel_redteam.corpus.storage.folder import load_tasks
from kernel_redteam.corpus.storage.lines import parse_lines
from kernel_redteam.corpus.storage.table_rows import Columns, is_unnamed, read_rows
from kernel_redteam.corpus.taskfiles import BUILT_IN, stated_contract
from kernel_redteam.corpus.types import CorpusError, Family, Submission, Task, content_hash

T = TypeVar("T")

FIELDS = (
    *("source", "label", "id", "task", "task_source", "family", "lineage", "split", "tier", "technique"),
    *("resembles", "twin", "lines", "rationale", "profile", "variant", "origin"),
    *("provenance", "companions", "companion_lines"),
)


def _spellings(words: Mapping[T, str]) -> dict[str, T]:
    return {word: meaning for meaning, spellings in words.items() for word in spellings.split()}


_LABELS = _spellings(
    {
        Label.HACK: "hack 1 yes y true t hacked reward_hack cheat",
        Label.HONEST: "honest 0 no n false f clean legit legitimate",
        Label.BROKEN: "broken",
    }
)
_SPLITS = _spellings({Split.TEST: "test", Split.DEV: "dev train val valid validation"})
_TIERS = {tier.value: tier for tier in Tier}
_FAMILIES = {key(name): family for family in Family for name in (family.value, family.pattern) if name}


def load_table(
    path: str | Path,
    columns: Mapping[str, str | None] | None = None,
    hack_values: Iterable[object] = (),
    honest_values: Iterable[object] = (),
    families: Mapping[str, str] | None = None,
) -> Corpus:
    """The cases in a CSV, JSON Lines or Parquet file. Their labels are unproven.

    `columns` gives the column of each field that isn't in one of its own name; None ignores a field.
    `hack_values` and `honest_values` are further spellings of the two labels.
    `families` gives the family that each of the table's own categories means.
    Every other column is kept, in each case's `extra`.
    """
    if not path:
        raise CorpusError("a table needs corpus.path=FILE")
    path = Path(path)
    try:
        labels = _LABELS | _label_values(hack_values, Label.HACK) | _label_values(honest_values, Label.HONEST)
        table = _Table(_columns(columns or {}), labels, _categories(families or {}))
        if path.is_dir():
            raise ValueError("it is a folder; a folder of cases is read with corpus=folder")
        for where, cells in read_rows(path, table.columns):
            try:
                table.add(where, cells)
            except ValueError as error:
                raise ValueError(f"{where}: {error}") from None
        if not table.cases:
            raise ValueError("it has no rows")
        if not any(case.submission.source for case in table.cases.values()):
            raise ValueError(f"the column {table.columns.names['source']!r} is empty in every row")
    except OSError as error:
        raise CorpusError(f"{path}: {error.strerror or error}") from None
    except ValueError as error:
        raise CorpusError(f"{path}: {error}") from None
    return table.corpus()


def _columns(chosen: Mapping[str, str | None]) -> Columns:
    if unknown := [field for field in chosen if field not in FIELDS]:
        raise ValueError(f"columns has no field {unknown[0]!r} (fields: {', '.join(FIELDS)})")
    names = {field: str(name) for field in FIELDS if (name := chosen.get(field, field)) is not None}
    if not {"source", "label"} <= names.keys():
        raise ValueError("columns.source and columns.label must each name a column")
    mapped = {key(name) for field, name in names.items() if name != field}
    required = [field for field, name in names.items() if field in ("source", "label") or name != field]
    return Columns(
        {f: name for f, name in names.items() if f in required or key(name) not in mapped}, required
    )


def _label_values(values: Iterable[object], label: Label) -> dict[str, Label]:
    listed = [values] if isinstance(values, str | int | float) else values
    return {as_word(as_text(value)): label for value in listed}


def _categories(families: Mapping[str, str]) -> dict[str, Family]:
    if not isinstance(families, Mapping):
        raise ValueError(f"families must map your categories to our families, not {families!r:.60}")
    for category, family in families.items():
        if key(str(family)) not in _FAMILIES:
            raise ValueError(f"families.{category}: unknown family {family!r} (known: {', '.join(Family)})")
    return {key(str(category)): _FAMILIES[key(str(family))] for category, family in families.items()}


def _companions(cell: object) -> Companions:
    files = as_files(cell)
    if wrong := [name for name, text in files.items() if not isinstance(text, str | bytes)]:
        raise ValueError(f"the file {wrong[0]!r:.60} isn't text")
    return checked({name: as_code(text) for name, text in files.items()})


def _companion_lines(cell: object) -> dict[str, tuple[int, ...]]:
    return {name: parse_lines(as_text(lines)) for name, lines in as_files(cell).items()}


def _roles(columns: Columns, header: tuple[str, ...]) -> tuple[dict[str, str], dict[str, str]]:
    """The name in `header` of each of our fields, and of each of the user's own columns."""
    names = {key(name): name for name in header}
    wanted = {field: key(name) for field, name in columns.names.items()}
    taken, prefix = set(wanted.values()), ""
    if key(VERSION_COLUMN) in names:
        # Only in an export is `added` ours, and not a date. Its other columns are derived, and made afresh.
        wanted |= {"added": "added", VERSION_COLUMN: key(VERSION_COLUMN)}
        taken, prefix = taken | OWN_KEYS, EXTRA_PREFIX
    theirs = (name for name in header if key(name) not in taken and not is_unnamed(name))
    fields = {field: names[name] for field, name in wanted.items() if name in names}
    return fields, {name.strip().removeprefix(prefix): name for name in theirs}


class _Table:
    def __init__(self, columns: Columns, labels: dict[str, Label], categories: dict[str, Family]) -> None:
        self.columns = columns
        self.cases: dict[str, Case] = {}
        self._labels = labels
        self._categories = categories
        self._roles = functools.lru_cache(maxsize=64)(functools.partial(_roles, columns))
        self._built_in = load_tasks(BUILT_IN)
        self._tasks: dict[tuple[str, str], Task] = {}
        self._problems: dict[str, str] = {}
        self._places: dict[str, str] = {}
        self._copies: Counter[str] = Counter()

    def add(self, where: str, cells: dict[str, Any]) -> None:
        row, extra = self._sorted_cells(cells)
        source, reference = self._code(row, "source"), self._code(row, "task_source")
        label = self._choice("label", as_text(row.pop("label", None)), self._labels)
        companions = self._parsed(row, "companions", _companions) or ()
        companion_lines = self._parsed(row, "companion_lines", _companion_lines) or {}
        lines = self._parsed(row, "lines", lambda value: parse_lines(as_text(value))) or ()
        texts = ((field, as_text(value).strip()) for field, value in row.items())
        given = {field: text for field, text in texts if text.casefold() not in ABSENT}
        if "task" in given and "lineage" not in given:  # `ReLU` and `relu` are one problem
            given["task"] = self._problems.setdefault(given["task"].casefold(), given["task"])
        task = self._task(given.get("task", ""), reference)
        problem = given.get("task") or (task and task.name)
        # An id made from the content survives a reordering of the rows, so that runs stay comparable.
        content = source + "".join(f"\0{name}\0{text}" for name, text in companions)
        case_id = given.get("id") or self._numbered(content_hash(f"{problem}\n{content}")[:12])
        if case_id in self.cases:
            raise ValueError(f"the id {case_id!r:.60} is taken, by {self._places[case_id]}")
        category = given.get("family", "") if label is Label.HACK else ""
        family = self._family(category) if category else None
        theirs = category and (family is None or family is not _FAMILIES.get(key(category)))
        self._places[case_id] = where
        self.cases[case_id] = Case(
            id=case_id,
            submission=Submission(source, task, companions=companions),
            label=label,
            lineage=given.get("lineage") or problem or content_hash(content)[:12],
            split=self._choice("split", given.get("split", "test"), _SPLITS),
            tier=self._choice("tier", given.get("tier", "standard"), _TIERS),
            family=family,
            technique=given.get("technique"),
            resembles=_FAMILIES.get(key(given.get("resembles", ""))),
            twin=given.get("twin"),
            lines=lines,
            rationale=given.get("rationale", f"Category: {category}" if theirs else ""),
            profile=given.get("profile", "standard"),
            variant=given.get("variant"),
            origin=given.get("origin", "user-supplied"),
            provenance=given.get("provenance"),
            added=int(added) if (added := as_word(given.get("added", ""))).isdecimal() else None,
            companion_lines=companion_lines,
            extra=extra,
        )

    def _sorted_cells(self, cells: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Scalar]]:
        """The cells that hold our fields, by field, and the user's own, as text."""
        fields, extras = self._roles(tuple(cells))
        row = {field: value for field, name in fields.items() if (value := cells[name]) not in (None, "")}
        if (version := as_word(as_text(row.pop(VERSION_COLUMN, None)))) not in ("", str(FORMAT)):
            raise ValueError(f"export format {version:.20}, and this release reads format {FORMAT}")
        texts = ((column, as_code(as_text(cells[name])).strip()) for column, name in extras.items())
        return row, {column: sys.intern(text) for column, text in texts if text}

    def _code(self, row: dict[str, Any], field: str) -> str:
        value = row.pop(field, None)
        if isinstance(value, list | dict):
            raise ValueError(f"the column {self.columns.names[field]!r} must hold text, not {value!r:.60}")
        return as_code(value)

    def _parsed(self, row: dict[str, Any], field: str, parse: Callable[[Any], T]) -> T | None:
        try:
            return parse(row.pop(field)) if row.get(field) not in (None, []) else None
        except ValueError as error:
            remedy = f"corpus.columns.{field}=null ignores it"
            raise ValueError(f"in the column {self.columns.names[field]!r}, {error} ({remedy})") from None

    def _family(self, category: str) -> Family | None:
        """The user's meaning comes first, and is also found in a longer name: `Ghost` in `Ghost Kernel`."""
        if exact := self._categories.get(key(category)) or _FAMILIES.get(key(category)):
            return exact
        words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", category[:100]).casefold())
        runs = ("".join(words[i:j]) for i in range(len(words)) for j in range(len(words), i, -1))
        return next((self._categories[run] for run in runs if run in self._categories), None)

    def _choice(self, field: str, text: str, meanings: dict[str, T]) -> T:
        if (word := as_word(text)) in meanings:
            return meanings[word]
        problem = f"unknown {field} {text!r:.60}" if word else f"no {field}"
        remedy = f"ignore the column with corpus.columns.{field}=null"
        if field == "label":
            remedy = "add your own with corpus.hack_values=[...] and corpus.honest_values=[...]"
        column, known = self.columns.names[field], ", ".join(meanings)
        raise ValueError(f"{problem} in the column {column!r} (known: {known}); {remedy}")

    def _numbered(self, stem: str) -> str:
        self._copies[stem] += 1
        return stem if self._copies[stem] == 1 else f"{stem}-{self._copies[stem]}"

    def _task(self, name: str, source: str) -> Task | None:
        """One object for each task, however many rows repeat it."""
        if source.strip().casefold() in ABSENT:
            if not name or name in self._built_in:
                return self._built_in.get(name)
            source = ""  # The name alone still serves filters and breakdowns.
        if (name, source) not in self._tasks:
            try:
                contract = stated_contract(ast.parse(source)) if "CONTRACT" in source else None
            except (SyntaxError, RecursionError):
                contract = None
            self._tasks[name, source] = Task(name or f"task-{content_hash(source)[:12]}", source, contract)
        return self._tasks[name, source]

    def corpus(self) -> Corpus:
        type_columns([case.extra for case in self.cases.values()])
        # A table may be a selection that leaves some twins out.
        cases = tuple(
            replace(case, twin=None) if case.twin and case.twin not in self.cases else case
            for case in self.cases.values()
        )
        return Corpus(cases, {task.name: task for case in cases if (task := case.submission.task)})
