"""What a table's cells mean, the same whatever the file's format."""

from __future__ import annotations

import functools
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from kernel_redteam.common import decode
from kernel_redteam.corpus.case import Scalar

# How spreadsheets, R, SQL and pandas write an empty cell.
ABSENT = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "\\n"})
_TRUTH = {"true": True, "false": False}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")  # A float, and so a spreadsheet, holds 15 digits exactly.


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float):
        return "" if value != value else str(value).removesuffix(".0")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=as_text)
    return "" if value is None else str(value)


def as_code(value: object) -> str:
    text = decode(value) if isinstance(value, bytes) else as_text(value).removeprefix("\ufeff")
    return re.sub(r"\r\n?", "\n", text) if "\r" in text else text


@functools.lru_cache(maxsize=1024)
def as_word(text: str) -> str:
    """Equal for `Reward Hack` and `reward_hack`, and for `1`, `1.0` and `1E+00`."""
    word = unicodedata.normalize("NFKC", text).strip().casefold()
    return re.sub(r"(?<=\w)[\s-]+", "_", re.sub(r"(?<=\d)([.,]0+)?(e\+?0+)?$", "", word))


def as_files(cell: object) -> dict[str, Any]:
    """What a cell gives for each file: a mapping, a list of pairs, or either as JSON text."""
    value: Any = cell
    if not isinstance(cell, list | dict):
        if (text := as_text(cell).strip()).casefold() in ABSENT:
            return {}
        try:
            value = json.loads(text, strict=False)
        except (ValueError, RecursionError):
            value = None
    pairs = list(value.items()) if isinstance(value, dict) else value
    if not isinstance(pairs, list) or not all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs):
        raise ValueError(f'{cell!r:.60} names no files; write a JSON object, as in {{"kernel.cu": ...}}')
    files: dict[str, Any] = {}
    for spelling, item in pairs:
        if item is None:  # A Parquet struct gives every row the names of all rows.
            continue
        if (name := str(spelling).replace("\\", "/").removeprefix("./")) in files:
            raise ValueError(f"two files are called {name!r:.60}; rename one")
        files[name] = item
    return files


def type_columns(rows: Sequence[dict[str, Scalar]]) -> None:
    """Turn each column of text into numbers or booleans in place, if all of it can be and nothing is lost."""
    texts: dict[str, set[str]] = {}
    for row in rows:
        for name, text in row.items():
            texts.setdefault(name, set()).add(str(text))
    meanings = {name: found for name, seen in texts.items() if (found := _meanings(seen))}
    for row in rows:
        for name in row.keys() & meanings.keys():
            if (value := meanings[name].get(str(row[name]))) is None:
                del row[name]
            else:
                row[name] = value


def _meanings(texts: Iterable[str]) -> dict[str, Scalar]:
    """Empty for a column of text, where `none` may well be a value."""
    given = [text for text in texts if text.casefold() not in ABSENT]
    if all(text.casefold() in _TRUTH for text in given):
        return {text: _TRUTH[text.casefold()] for text in given}
    numbers: dict[str, Scalar] = {}
    for text in given:
        if (number := _number(text)) is None:
            return {}
        numbers[text] = number
    return numbers


def _number(text: str) -> float | None:
    """Only a number that prints as `text` again: `007` and `3.10` are names."""
    if _INTEGER.fullmatch(text):
        return int(text)
    try:
        number = float(text)
    except ValueError:
        return None
    if not math.isfinite(number) or repr(number) != text.lower():
        return None
    # pandas writes a column of integers with one gap as 1.0, 2.0.
    return int(number) if _INTEGER.fullmatch(text.removesuffix(".0")) else number
