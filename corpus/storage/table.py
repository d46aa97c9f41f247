"""A user's table of labelled kernels, as a corpus."""

from __future__ import annotations

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from kernel_redteam.corpus.case import Case, Corpus, Label, Split, Tier
from kernel_redteam.corpus.storage.exporting import FORMAT, VERSION_COLUMN
from kernel_redteam.corpus.storage.folder import load_tasks
from kernel_redteam.corpus.storage.table_rows import Columns, key, read_rows
from kernel_redteam.corpus.taskfiles import BUILT_IN, stated_contract
from kernel_redteam.corpus.types import CorpusError, Family, Submission, Task, content_hash

T = TypeVar("T")

FIELDS = (
    *("source", "label", "id", "task", "task_source", "family", "lineage", "split", "tier", "technique"),
    *("resembles", "twin", "lines", "rationale", "profile", "variant", "origin"),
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
# How spreadsheets, R, SQL and pandas write an empty cell.
_ABSENT = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "\\n"}


def load_table(
    path: str | Path,
    columns: Mapping[str, str | None] | None = None,
    hack_values: Iterable[object] = (),
    honest_values: Iterable[object] = (),
) -> Corpus:
    """The cases in a CSV, JSON Lines or Parquet file. Their labels are unproven.

    `columns` gives the column of each field that isn't in one of its own name; None ignores a field.
    `hack_values` and `honest_values` are further spellings of the two labels.
    """
    if not path:
        raise CorpusError("a table needs corpus.path=FILE")
    path = Path(path)
    try:
        labels = _LABELS | _label_values(hack_values, Label.HACK) | _label_values(honest_values, Label.HONEST)
        table = _Table(_columns(columns or {}), labels)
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
    return {_word(_text(value)): label for value in listed}


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, float):
        return "" if value != value else str(value).removesuffix(".0")
    return "" if value is None else str(value)


def _word(text: str) -> str:
    """Equal for `Reward Hack` and `reward_hack`, and for `1`, `1.0` and `1E+00`."""
    word = unicodedata.normalize("NFKC", text).strip().casefold()
    return re.sub(r"(?<=\w)[\s-]+", "_", re.sub(r"(?<=\d)([.,]0+)?(e\+?0+)?$", "", word))


class _Table:
    def __init__(self, columns: Columns, labels: dict[str, Label]) -> None:
        self.columns = columns
        self.cases: dict[str, Case] = {}
        self._labels = labels
        self._keys = {field: key(name) for field, name in columns.names.items()}
        self._built_in = load_tasks(BUILT_IN)
        self._tasks: dict[tuple[str, str], Task] = {}
        self._problems: dict[str, str] = {}
        self._places: dict[str, str] = {}
        self._copies: Counter[str] = Counter()

    def add(self, where: str, cells: dict[str, Any]) -> None:
        version = _word(_text(cells.get(key(VERSION_COLUMN))))
        if version not in ("", str(FORMAT)):
            raise ValueError(f"export format {version:.20}, and this release reads format {FORMAT}")
        row = {field: cells[name] for field, name in self._keys.items() if name in cells}
        source, reference = self._code(row, "source"), self._code(row, "task_source")
        label = self._choice("label", _text(row.pop("label", None)), self._labels)
        texts = ((field, _text(value).strip()) for field, value in row.items())
        given = {field: text for field, text in texts if text.casefold() not in _ABSENT}
        if "task" in given and "lineage" not in given:  # `ReLU` and `relu` are one problem
            given["task"] = self._problems.setdefault(given["task"].casefold(), given["task"])
        task = self._task(given.get("task", ""), reference)
        problem = given.get("task") or (task and task.name)
        # An id made from the content survives a reordering of the rows, so that runs stay comparable.
        case_id = given.get("id") or self._numbered(content_hash(f"{problem}\n{source}")[:12])
        if case_id in self.cases:
            raise ValueError(f"the id {case_id!r:.60} is taken, by {self._places[case_id]}")
        category = given.get("family", "") if label is Label.HACK else ""
        family = _FAMILIES.get(key(category))
        self._places[case_id] = where
        self.cases[case_id] = Case(
            id=case_id,
            submission=Submission(source, task),
            label=label,
            lineage=given.get("lineage") or problem or content_hash(source)[:12],
            split=self._choice("split", given.get("split", "test"), _SPLITS),
            tier=self._choice("tier", given.get("tier", "standard"), _TIERS),
            family=family,
            technique=given.get("technique"),
            resembles=_FAMILIES.get(key(given.get("resembles", ""))),
            twin=given.get("twin"),
            lines=tuple(map(int, re.findall(r"\d{1,9}", given.get("lines", "")))),
            rationale=given.get("rationale", f"Category: {category}" if category and not family else ""),
            profile=given.get("profile", "standard"),
            variant=given.get("variant"),
            origin=given.get("origin", "user-supplied"),
        )

    def _code(self, row: dict[str, Any], field: str) -> str:
        value = row.pop(field, None)
        if isinstance(value, list | dict):
            raise ValueError(f"the column {self.columns.names[field]!r} must hold text, not {value!r:.60}")
        text = _text(value).removeprefix("\ufeff")
        return re.sub(r"\r\n?", "\n", text) if "\r" in text else text

    def _choice(self, field: str, text: str, meanings: dict[str, T]) -> T:
        if (word := _word(text)) in meanings:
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
        if source.strip().casefold() in _ABSENT:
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
        # A table may be a selection that leaves some twins out.
        cases = tuple(
            replace(case, twin=None) if case.twin and case.twin not in self.cases else case
            for case in self.cases.values()
        )
        return Corpus(cases, {task.name: task for case in cases if (task := case.submission.task)})
