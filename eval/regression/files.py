"""A comparison in words, as Markdown for a pull request, and as JUnit for a CI system."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree

from kernel_redteam.eval.regression.checks import FLOORS, Check, basis
from kernel_redteam.eval.regression.comparison import Comparison, Flip, Pairing
from kernel_redteam.eval.runs import UNDEFINED, percent, plural
from kernel_redteam.eval.stats import TITLES, Change

CHANGE_COLUMNS = ("figure", "old", "new", "change", "95% interval", "p", "")
LINEAGE = "A lineage is a group of related kernels, and counts as one piece of evidence."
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
    marks = ["worse" if flip.worse else "better", *["pinned"] * bool(flip.pins), *["edited"] * flip.edited]
    return f"{flip.old} -> {flip.new} ({', '.join(marks)})"


def what_differs(pairing: Pairing) -> list[str]:
    return [f"Changed {text}" for text in pairing.differences] or [
        "No change in its settings or code is recorded."
    ]


def evidence(pairing: Pairing) -> list[str]:
    """What each figure rests on, and each floor and pin that held."""
    figures = [f"{TITLES[change.metric].capitalize()} {basis(change)}." for change in pairing.changes]
    held = (c for c in pairing.checks if not (c.failed or c.undecided or c.name in TITLES.values()))
    return [*figures, *(f"{check.detail[0].upper()}{check.detail[1:]}." for check in held)]


def passing(comparison: Comparison) -> list[str]:
    """What a pass does and doesn't say."""
    lines = ["Passed: no significant regression, broken floor or pinned flip."]
    for pairing in comparison.pairings:
        lines += [
            f"But {pairing.name}'s {TITLES[c.metric]} went from {percent(c.old)} to {percent(c.new)}, "
            f"worse in {plural(c.worsened, 'lineage')}, which the test can't tell from noise."
            for c in pairing.changes
            if c.worse_by > 0
        ]
        floored = {FLOORS.get(check.name) for check in pairing.checks}
        blind = [TITLES[c.metric] for c in pairing.changes if c.blind and c.metric not in floored]
        if blind:
            lines.append(
                f"But {pairing.name} has too few lineages to test its {', '.join(blind)}: "
                "all that is shown is that these cases got no worse."
            )
    return lines


def markdown(comparison: Comparison) -> str:
    outcome = "FAILED" if comparison.failures else "UNDECIDED" if comparison.undecided else "passed"
    problems = [*comparison.failures, *(f"Undecided for {doubt}." for doubt in comparison.undecided)]
    parts = [f"## Regression gate: {outcome}", _bullets(problems or passing(comparison)[1:])]
    parts += map(_text, comparison.notes)
    for pairing in (pairing for pairing in comparison.pairings if pairing.changes):
        parts += [
            f"### {_text(pairing.name)}",
            _bullets(line[:_REASON_LENGTH] for line in what_differs(pairing)),
            _table(CHANGE_COLUMNS, (map(_text, change_cells(c)) for c in pairing.changes)),
            _bullets(evidence(pairing)),
        ]
        parts += _flips(pairing, _FLIP_BUDGET // len(comparison.pairings))
    return "\n\n".join(part for part in (*parts, LINEAGE) if part) + "\n"


def no_comparison(cause: str) -> Comparison:
    """Stands in the files where there is no answer, so that those of an earlier pass don't stay."""
    check = Check("comparison", False, cause, undecided=True)
    return Comparison(0, (Pairing("these runs", "these runs", (), (), (check,)),), ())


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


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
    """One suite for each detector, and one test for each check. One that is undecided is an error."""

    def element(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
        return ElementTree.SubElement(parent, tag, {k: _one_line(str(v)) for k, v in attributes.items()})

    tests = sum(len(pairing.checks) for pairing in comparison.pairings)
    totals = {"tests": tests, "failures": len(comparison.failures), "errors": len(comparison.undecided)}
    root = ElementTree.Element(
        "testsuites", {k: str(v) for k, v in totals.items()}, name="kernel-redteam compare"
    )
    for pairing in comparison.pairings:
        failures = sum(check.failed for check in pairing.checks)
        errors = sum(check.undecided for check in pairing.checks)
        suite = element(
            root, "testsuite", name=pairing.name, tests=len(pairing.checks), failures=failures, errors=errors
        )
        for check in pairing.checks:
            case = element(suite, "testcase", classname=pairing.name, name=check.name)
            if check.failed or check.undecided:
                element(case, "failure" if check.failed else "error", message=check.detail)
        flips = (
            f"{f.case.id}: {flip_title(f)}; old: {f.old_reason}; new: {f.new_reason}" for f in pairing.flips
        )
        element(suite, "system-out").text = "\n".join(
            map(_one_line, (*comparison.notes, *pairing.differences, *evidence(pairing), *flips))
        )
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"
