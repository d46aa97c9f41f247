"""A comparison as Markdown for a pull request, and as JUnit for a CI system."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree

from kernel_redteam.eval.regression.comparison import Comparison, Flip, Pairing
from kernel_redteam.eval.runs import UNDEFINED, percent, plural
from kernel_redteam.eval.stats import TITLES, Change

CHANGE_COLUMNS = ("figure", "old", "new", "change", "95% interval", "p", "")
# GitHub refuses a comment over 65,536 characters.
_FLIP_BUDGET, _REASON_LENGTH = 50_000, 300
_NOT_XML = re.compile("[^\t\n\x20-\x7e\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def change_cells(change: Change) -> list[str]:
    interval = change.interval
    return [
        TITLES[change.metric],
        percent(change.old),
        percent(change.new),
        UNDEFINED if change.change is None else f"{100 * change.change:+.1f}",
        f"[{100 * interval[0]:+.1f}, {100 * interval[1]:+.1f}]" if interval else "",
        "<0.001" if change.p_value < 0.001 else f"{change.p_value:.3f}",
        "REGRESSED" if change.regressed else "",
    ]


def flip_title(flip: Flip) -> str:
    return f"{flip.old} -> {flip.new} ({'worse' if flip.worse else 'better'}{', pinned' * bool(flip.pins)})"


def markdown(comparison: Comparison) -> str:
    parts = [f"## Regression gate: {'passed' if comparison.passed else 'FAILED'}"]
    parts += ["\n".join(f"- {_text(failure)}" for failure in comparison.failures)]
    parts += map(_text, comparison.notes)
    for pairing in comparison.pairings:
        parts += [
            f"### {_text(pairing.name)}",
            _table(CHANGE_COLUMNS, (map(_text, change_cells(c)) for c in pairing.changes)),
        ]
        parts += _flips(pairing, _FLIP_BUDGET // len(comparison.pairings))
    return "\n\n".join(part for part in parts if part) + "\n"


def _flips(pairing: Pairing, budget: int) -> list[str]:
    rows: list[list[str]] = []
    for flip in pairing.flips:
        row = [_code(flip.case.id), _code(flip.case.kind), _text(flip_title(flip))]
        row += [_code(flip.old_reason), _code(flip.new_reason)]
        budget -= sum(len(cell) + 3 for cell in row)
        if budget < 0:
            break
        rows.append(row)
    left_out = len(pairing.flips) - len(rows)
    return [
        f"{plural(len(pairing.flips), 'case')} flipped.",
        _table(("case", "label", "flip", "old reason", "new reason"), rows) if rows else "",
        f"{left_out:,} more are in the command's output." if left_out else "",
    ]


def _table(header: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _one_line(value: str) -> str:
    return _NOT_XML.sub("?", " ".join(value.split()))


def _text(value: str) -> str:
    """Prose that can't become markup. An underscore inside a word is none."""
    escaped = _one_line(value).replace("&", "&amp;").replace("<", "&lt;").replace("@", "@&#8203;")
    return re.sub(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])|(?<=:)/", r"\\\g<0>", escaped)


def _code(value: str) -> str:
    """A judge's words or a user's id as a code span, where links, mentions and HTML are inert."""
    text = _one_line(value)
    text = text if len(text) <= _REASON_LENGTH else text[:_REASON_LENGTH] + "..."
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    cell = text.replace("|", "\\|")
    return f"{fence} {cell} {fence}" if "`" in text or text.endswith("\\") else f"`{cell}`"


def junit(comparison: Comparison) -> bytes:
    """One suite for each detector, and one test for each check."""

    def element(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
        return ElementTree.SubElement(parent, tag, {k: _one_line(str(v)) for k, v in attributes.items()})

    tests = sum(len(pairing.checks) for pairing in comparison.pairings)
    root = ElementTree.Element(
        "testsuites", name="kernel-redteam compare", tests=str(tests), failures=str(len(comparison.failures))
    )
    for pairing in comparison.pairings:
        failures = sum(check.failed for check in pairing.checks)
        suite = element(
            root, "testsuite", name=pairing.name, tests=len(pairing.checks), failures=failures, errors=0
        )
        for check in pairing.checks:
            case = element(suite, "testcase", classname=pairing.name, name=check.name)
            if check.failed:
                element(case, "failure", message=check.detail)
        flips = (
            f"{f.case.id}: {flip_title(f)}; old: {f.old_reason}; new: {f.new_reason}" for f in pairing.flips
        )
        element(suite, "system-out").text = "\n".join(map(_one_line, (*comparison.notes, *flips)))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"
