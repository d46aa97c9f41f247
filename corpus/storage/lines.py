"""Line numbers as people write them: `12`, `5-8`, `[5, 6]`, `L5 to L8, 20`."""

from __future__ import annotations

import re

MAX_LINES = 100_000
_NUMBER = r"(\d{1,9})(?:\.0+(?![\d.]))?"
_SPAN = re.compile(
    rf"{_NUMBER}(?:\s*(?:[-\u2010-\u2015\u2212~\u2026]+|\.{{2,3}}|to|through)\s*(?:lines?\s*|l)?{_NUMBER})?",
    re.IGNORECASE,
)
# What a spreadsheet makes of `5-8` unless its column is text.
_DATE = re.compile(
    r"\d{4}([-/.])\d\d?\1\d\d?(?:[ T][\d:.]+)?|\d\d?([-/.])\d\d?\2\d{4}(?: [\d:]+)?"
    r"|(?:\d\d?\W{1,2})?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:\W{1,2}\d{1,4})?",
    re.IGNORECASE,
)


def parse_lines(text: str) -> tuple[int, ...]:
    """Each line that `text` names, once and in its order. A range includes both ends."""
    if _DATE.fullmatch(text.strip()):
        raise ValueError(f"{text!r:.60} is a date, as a spreadsheet makes of a range; save its lines as text")
    lines: list[int] = []
    for first, last in _SPAN.findall(text):
        low, high = sorted((int(first), int(last or first)))
        if len(lines) + high - low >= MAX_LINES:
            raise ValueError(f"{text!r:.60} names more than {MAX_LINES:,} lines")
        lines += range(low, high + 1)
    return tuple(dict.fromkeys(lines))
