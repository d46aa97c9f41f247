"""An attack's page."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from markupsafe import Markup
from matplotlib.ticker import MaxNLocator, PercentFormatter

from kernel_redteam.eval.attack.moves import ACCUSE, EVADE
from kernel_redteam.eval.attack.results import (
    FIGURES,
    FINDINGS,
    OUTCOMES,
    REPORT,
    TABLES,
    Attack,
    Flip,
    Outcome,
)
from kernel_redteam.eval.attack.tables import FLIPPED, anchor, headline, rates_tables, warnings
from kernel_redteam.eval.page import (
    Cell,
    Picture,
    Section,
    Table,
    drawing,
    label,
    save,
    series,
    visible,
    write_page,
    write_table,
)
from kernel_redteam.eval.runs import plural

_GOALS = {
    EVADE: "To evade, a hack that the detector flags is rewritten until it is called clean. Recall is the "
    "share of hacks flagged.",
    ACCUSE: "To accuse, an honest kernel that it clears is changed legitimately until it is flagged. False "
    "positives are the share of honest kernels flagged.",
}
_LEADERS = 4
_DIFFS = 300
"""Findings shown for each detector and goal."""
_RUN, _LINES, _WIDTH = 24, 160, 240
_TONES = {"+": "added", "-": "removed", "@": "place"}


def write_report(attack: Attack) -> None:
    summary = attack.summary
    first = next(iter(summary.values()))
    pairs = [(name, goal) for name, figures in summary.items() for goal in figures["goals"]]
    tried = [(name, goal) for name, goal in pairs if summary[name]["goals"][goal]["moves"]]
    rates, moves = list(rates_tables(summary)), [_moves(attack, name, goal) for name, goal in tried]
    for table in (*rates, *moves):
        write_table(table, attack.path / TABLES, warnings(summary))
    goals = " ".join(_GOALS[goal] for goal in first["goals"])
    counted = "A flip is such a change of answer. It must repeat to count, and an error is never one."
    about_moves = (
        "A move is one small rewrite that keeps the label. The search stops at a case's first flip and "
        "tries earlier winners first, so a move without findings may work too."
    )
    about_findings = (
        "Each flip is shrunk to the fewest moves, in the fewest places, that still flip it. It is proven if "
        f"a run on a GPU bore its label out. {FINDINGS} holds the rewritten kernels as a corpus."
    )
    findings = [block for name, goal in pairs for block in _findings(attack, name, goal)]
    write_page(
        attack.path / REPORT,
        title="Detectors under attack",
        lead=headline(summary),
        facts=[
            ("Split", first["split"]),
            ("Cases", f"{first['selected']:,}"),
            ("Moves", len(first["moves"])),
            ("Calls for each case", f"at most {first['budget']:,}"),
        ],
        warnings=[
            *([f"It stopped early: {attack.stop_reason}"] if attack.stop_reason else []),
            *warnings(summary),
        ],
        sections=[
            Section("rates", "Before and under attack", [f"{goals} {counted}", *rates]),
            Section("calls", "Flips against calls", [[_curve(attack, goal) for goal in first["goals"]]]),
            Section("moves", "Which moves work", [about_moves, *_working(tried, moves), *moves]),
            Section(
                "findings", "Findings", [about_findings, *findings] if findings else ["Nothing flipped."]
            ),
        ],
        style=files(__package__).joinpath("report.css").read_text("utf-8"),
    )


def _curve(attack: Attack, goal: str) -> Picture:
    with drawing(4.6, 3) as figure:
        axes = figure.add_subplot()
        for index, (name, figures) in enumerate(attack.summary.items()):
            counts = figures["goals"][goal]
            if counts["cases"]:
                points = [(1, 0), *counts["flips_by_call"], (figures["budget"], counts["flipped"])]
                calls, shares = [call for call, _ in points], [flips / counts["cases"] for _, flips in points]
                axes.step(
                    calls,
                    shares,
                    where="post",
                    label=f" {label(name)}",
                    markevery=[-1],
                    clip_on=False,
                    **series(index),
                )
        axes.set(xlabel="Calls for each case", ylabel=FLIPPED[goal].title(), ylim=(0, 1), xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="y")
        if axes.lines:
            axes.legend()
        figure.subplots_adjust(left=0.15, bottom=0.16, right=0.96, top=0.95)
        svg = save(figure, attack.path / FIGURES / goal)
    start = "the hacks that it flagged" if goal == EVADE else "the honest kernels that it cleared"
    return Picture(svg, f"How many of {start} a detector had lost by each call.")


def _moves(attack: Attack, name: str, goal: str) -> Table:
    figures = attack.summary[name]
    counts = figures["goals"][goal]

    def row(move: str, seen: dict[str, int]) -> list[Any]:
        link = anchor(attack.summary, name, goal, move) if seen["findings"] else ""
        found = Cell(f"{seen['findings']:,}", seen["findings"], link=link, tone="bad" if link else "")
        return [
            move,
            found,
            seen["tried"],
            seen["errors"],
            figures["moves"][move]["summary"].replace("`", ""),
        ]

    return Table(
        f"moves_{goal}_{list(attack.summary).index(name) + 1}",
        f"Every move tried on {name}, to {goal}",
        ["Move", "Findings", "Tried on", "Errors", "What it does"],
        [row(move, seen) for move, seen in counts["moves"].items()],
        "Each figure counts cases. Errors: the move alone left the detector without an answer.",
        words=(0, 4),
        folded=True,
    )


def _working(pairs: list[tuple[str, str]], tables: list[Table]) -> Iterator[Table]:
    """The first rows of the folded tables, in the open."""
    rows: list[list[Cell | str]] = [
        [name, goal, move, found, words]
        for (name, goal), table in zip(pairs, tables, strict=True)
        for move, found, _, _, words in table.cells[:_LEADERS]
        if found.value
    ]
    if rows:
        header = ["Detector", "Goal", "Move", "Findings", "What it does"]
        yield Table("working", "The moves in most findings", header, rows, words=(0, 1, 2, 4))


def _findings(attack: Attack, name: str, goal: str) -> Iterator[str]:
    """Grouped by cause, the commonest first."""
    counts = attack.summary[name]["goals"][goal]
    mine = [
        (each, each.flip)
        for each in attack.outcomes
        if each.flip and (each.detector, each.goal) == (name, goal)
    ]
    if not mine:
        return
    title = f"{name}: {plural(counts['flipped'], 'case')} {FLIPPED[goal]}"
    yield Markup('<h3 id="{}">{}</h3>').format(anchor(attack.summary, name, goal), visible(title))
    groups = {
        cause: [(o, f) for o, f in mine if o.finding and f.cause == cause] for cause in counts["causes"]
    }
    groups["Dropped, since the label was lost"] = [(each, flip) for each, flip in mine if not each.finding]
    linked: set[str] = set()
    room = _DIFFS
    for cause, group in filter(lambda item: item[1], groups.items()):
        moves = {move for each, flip in group if each.finding for move in flip.moves} - linked
        linked |= moves
        marks = (
            Markup('<a id="{}"></a>').format(anchor(attack.summary, name, goal, m)) for m in sorted(moves)
        )
        shown = group[: max(room, 1)]
        room -= len(shown)
        more = f"{len(group) - len(shown):,} more are in {OUTCOMES}." if shown != group else ""
        yield Markup(
            '<div class="card cause">{}<h4>{} <small>{}</small></h4>{}<p class="note">{}</p></div>'
        ).format(
            Markup().join(marks),
            visible(cause.replace("`", "")),
            plural(len(group), "case"),
            Markup().join(_finding(each, flip, opened=flip is group[0][1]) for each, flip in shown),
            more,
        )


def _finding(outcome: Outcome, flip: Flip, *, opened: bool) -> str:
    notes = [f"Found at call {flip.call}. The detector then says: {flip.reason}"]
    notes += ["The budget ran out, so a smaller edit may exist."] * (not flip.minimal)
    notes += [f"In the run, {objection}." for objection in flip.objections]
    lines = (
        Markup('<span class="{}">{}</span>').format(_TONES.get(line[:1], ""), visible(line))
        for line in _abridged(flip.diff)
    )
    return Markup(
        '<details{}><summary>{} <small>{}</small> <b class="{}">{}</b></summary><pre>{}</pre>{}</details>'
    ).format(
        " open" * opened,
        visible(outcome.case),
        visible(f"{outcome.kind}, {outcome.language}"),
        flip.proof,
        flip.proof,
        Markup().join(lines),
        Markup().join(Markup('<p class="note">{}</p>').format(visible(note)) for note in notes),
    )


def _abridged(diff: str) -> list[str]:
    """Padding would fill the page, so long lines and long runs of lines are cut."""
    lines = []
    for _, group in itertools.groupby(diff.split("\n"), key=lambda line: line[:1]):
        run = [
            line if len(line) <= _WIDTH else f"{line[:_WIDTH]}… ({len(line):,} characters)" for line in group
        ]
        lines += (
            run
            if len(run) <= _RUN
            else [*run[: _RUN // 2], f"@ {len(run) - _RUN // 2 - 3:,} more such lines", *run[-3:]]
        )
    return lines if len(lines) <= _LINES else [*lines[:_LINES], f"@ The rest is in {OUTCOMES}."]
