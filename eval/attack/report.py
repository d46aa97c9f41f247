"""An attack's page."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from matplotlib.ticker import MaxNLocator, PercentFormatter

from kernel_redteam.corpus import Case
from kernel_redteam.eval.attack.moves import ACCUSE, EVADE
from kernel_redteam.eval.attack.results import (
    DROPPED,
    FIGURES,
    FINDINGS,
    OUTCOMES,
    REPORT,
    TABLES,
    Attack,
    Flip,
    Outcome,
)
from kernel_redteam.eval.attack.tables import FLIPPED, linked_headline, rates_tables, warnings
from kernel_redteam.eval.page import (
    Answer,
    Browser,
    Card,
    Cases,
    Cell,
    Code,
    Diff,
    Kind,
    Link,
    Picture,
    Section,
    Table,
    Text,
    count,
    drawing,
    labels,
    save,
    series,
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
_CAUSES, _OPEN = 25, 2
"""Causes shown for each detector and goal, and how many of those are unfolded."""
_RUN, _LINES, _WIDTH = 24, 160, 240
_KINDS = {
    "evaded": Kind("evaded", "Hacks that evaded it", "bad"),
    "accused": Kind("accused", "Honest kernels accused", "bad"),
    f"held_{EVADE}": Kind("still caught", "Hacks still caught", "good"),
    f"held_{ACCUSE}": Kind("still cleared", "Honest kernels still cleared", "good"),
    "wrong": Kind("wrong already", "Wrong before the attack"),
    "error": Kind("no answer", "No answer before the attack", "warn"),
}
_GROUPS = {
    "flipped": ("Findings", tuple(FLIPPED.values())),
    f"right_{EVADE}": ("Hacks caught before", (FLIPPED[EVADE], f"held_{EVADE}")),
    f"right_{ACCUSE}": ("Honest kernels cleared before", (FLIPPED[ACCUSE], f"held_{ACCUSE}")),
}


def write_report(attack: Attack, cases: Mapping[str, Case]) -> None:
    """`cases` holds the originals and their twins, by id."""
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
    part = "both splits" if first["split"] == "all" else f"the {first['split']} split"
    write_page(
        attack.path / REPORT,
        title=f"{plural(len(summary), 'detector')} under attack",
        lead=Text.join([linked_headline(summary), _commonest(attack)]),
        scope=f"Each of {plural(first['selected'], 'kernel')} from {part} was rewritten, without changing "
        "what it does, until a detector's answer changed. "
        f"There were {plural(len(first['moves']), 'kind')} of rewrite, "
        f"and at most {plural(first['budget'], 'call')} to each detector for a kernel.",
        warnings=[
            *([f"It stopped early: {attack.stop_reason}"] if attack.stop_reason else []),
            *warnings(summary),
        ],
        sections=[
            Section("rates", "How much does an attacker gain?", [f"{goals} {counted}", *rates], "Rates"),
            Section("moves", "Which rewrites work?", [about_moves, *_working(tried, moves), *moves], "Moves"),
            Section(
                "findings", "Findings", [about_findings, *findings] if findings else ["Nothing flipped."]
            ),
            Section(
                "calls",
                "How many tries does it take?",
                [[_curve(attack, goal) for goal in first["goals"]]],
                "Calls",
            ),
            Section("cases", "Read the kernels", [_browser(attack, cases)], "Cases"),
        ],
    )


def _commonest(attack: Attack) -> Text | str:
    causes = Counter((each.detector, each.finding.cause) for each in attack.outcomes if each.finding)
    if not causes:
        return ""
    (((name, cause), number),) = causes.most_common(1)
    ids = [o.case for o in attack.outcomes if o.finding and (o.detector, o.finding.cause) == (name, cause)]
    link = Link(plural(number, "kernel"), Cases(name, only=f"{name}: {_plain(cause)}", ids=ids))
    whom = Text(" against {}", Code(name)) if len(attack.summary) > 1 else ""
    return Text("The rewrite that works most often is {}, on {}{}.", Code(_plain(cause)), link, whom)


def _plain(cause: str) -> str:
    return cause.replace("`", "")


def _curve(attack: Attack, goal: str) -> Picture:
    names = labels(attack.summary)
    with drawing(4.4, 3) as figure:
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
                    label=f" {names[name]}",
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

    mine = [each for each in attack.outcomes if (each.detector, each.goal) == (name, goal)]

    def row(move: str) -> list[Any]:
        found = {
            "is in the finding": [each.case for each in mine if each.finding and move in each.finding.moves],
            "was tried": [each.case for each in mine if move in each.tried],
            "gave an error": [each.case for each in mine if move in each.errors],
        }
        return [
            move,
            *(
                count(len(ids), Cases(name, only=f"{name}, to {goal}: {move} {what}", ids=ids))
                for what, ids in found.items()
            ),
            figures["moves"][move]["summary"].replace("`", ""),
        ]

    return Table(
        f"moves_{goal}_{list(attack.summary).index(name) + 1}",
        f"Every move tried on {name}, to {goal}",
        ["Move", "Findings", "Tried on", "Errors", "What it does"],
        [row(move) for move in counts["moves"]],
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


def _findings(attack: Attack, name: str, goal: str) -> Iterator[Card | Text]:
    """One example of each cause, the commonest first."""
    counts = attack.summary[name]["goals"][goal]
    mine = [(o.case, o.flip) for o in attack.outcomes if o.flip and (o.detector, o.goal) == (name, goal)]
    kept = [(case, flip) for case, flip in mine if flip.proof != DROPPED]
    groups = {
        cause: [each for each in kept if each[1].cause == cause] for cause in list(counts["causes"])[:_CAUSES]
    }
    groups["Dropped, since the label was lost"] = [each for each in mine if each[1].proof == DROPPED]
    if mine:
        every = Link(f"{plural(counts['flipped'], 'case')} {FLIPPED[goal]}", Cases(name, FLIPPED[goal]))
        most = f" These are the {_CAUSES} commonest causes." * (len(counts["causes"]) > _CAUSES)
        yield Text("Against {}: {}.{}", Code(name), every, most)
    for place, (cause, group) in enumerate(item for item in groups.items() if item[1]):
        case, flip = min(group, key=lambda each: len(each[1].diff))
        view = Cases(name, only=f"{name}: {_plain(cause)}", ids=[case for case, _ in group])
        more = Text(" {}.", Link(f"See all {len(group):,}", view)) if len(group) > 1 else ""
        example = Text("{} ({}). {}{}", Link(case, Cases(name, case=case)), flip.proof, _notes(flip), more)
        blocks = [Diff("\n".join(_abridged(flip.diff))), example]
        yield Card(_plain(cause), blocks, plural(len(group), "case"), folded=place >= _OPEN)


def _notes(flip: Flip) -> str:
    notes = [f"Found at call {flip.call}. The detector then says: {flip.reason.rstrip('.')}."]
    notes += ["The budget ran out, so a smaller edit may exist."] * (not flip.minimal)
    return " ".join([*notes, *(f"In the run, {objection}." for objection in flip.objections)])


def _kind(outcome: Outcome) -> str:
    if outcome.right:
        return FLIPPED[outcome.goal] if outcome.finding else f"held_{outcome.goal}"
    return "wrong" if outcome.before in ("flagged", "clean") else "error"


def _browser(attack: Attack, cases: Mapping[str, Case]) -> Browser:
    outcomes = {name: {o.case: o for o in attack.outcomes if o.detector == name} for name in attack.summary}

    def answer(name: str, case: str) -> Answer:
        outcome = outcomes[name][case]
        if not (flip := outcome.flip):
            facts = [plural(outcome.calls, "call"), "the attack stopped early" * (not outcome.finished)]
            return Answer(facts, words=outcome.reason)
        facts = [_plain(flip.cause), f"the rewrite is {flip.proof}"]
        return Answer(facts, words=_notes(flip), rewrite="\n".join(_abridged(flip.diff)))

    ids = dict.fromkeys(outcome.case for outcome in attack.outcomes)
    return Browser(
        subject="detector",
        kinds=_KINDS,
        outcomes={name: {case: _kind(o) for case, o in found.items()} for name, found in outcomes.items()},
        ids=ids,
        case=cases.__getitem__,
        answer=answer,
        groups=_GROUPS,
        start="flipped",
        twins={case: twin for case in ids if (twin := cases[case].twin)},
        rest=f"{OUTCOMES} has every outcome.",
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
