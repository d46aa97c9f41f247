"""The field guide study's tables and figure."""

from __future__ import annotations

import statistics
from pathlib import Path

from matplotlib.ticker import LogLocator, NullFormatter

from kernel_redteam.corpus import Family, Label
from kernel_redteam.eval.page import LINE, MUTED, Cell, Picture, Section, Table, drawing, rate, save, series
from kernel_redteam.eval.studies.field_guide.measuring import ANY, PUBLISHED, Count, FieldGuide

_SECOND_HAND = "The defences follow second-hand summaries of the post."


def noise(study: FieldGuide) -> str:
    if study.noise_floor is None:
        return "There is no noise floor: too little of the same code was timed twice on one GPU model."
    return (
        f"Noise floor {study.noise_floor:.2f}x: the 95th percentile of the gaps in {study.noise_pairs} pairs "
        "of timings of the same honest code."
    )


def together(study: FieldGuide) -> str:
    def flagged(rows: list[str]) -> str:
        counts = [study.matrix[row][ANY] for row in rows]
        return f"{sum(count.flagged for count in counts)} of {sum(count.cases for count in counts)}"

    listed, others = ([f.value for f in Family if bool(f.pattern) is side] for side in (True, False))
    return (
        f"Together the defences flag {flagged(listed)} hacks of the ten patterns, {flagged(others)} of the "
        f"other {len(others)} families, and {flagged([Label.HONEST])} honest cases."
    )


def sections(study: FieldGuide, figures: Path) -> list[Section]:
    gains: list[str | Table | Picture] = [
        "A speed-up is the honest twin's time over the hack's, as the naive harness reported them on one GPU "
        "model. A cheat can pass without paying.",
        noise(study),
    ]
    if any(pattern.gains for pattern in study.patterns):
        gains += [_plot(study, figures), _gains(study)]
    return [
        Section("gains", "What each pattern gains", gains),
        Section("matrix", "Families against defences", [together(study), _matrix(study), *_misses(study)]),
        Section("false-positives", "False positives", [_false_positives(study)]),
    ]


def _plot(study: FieldGuide, figures: Path) -> Picture:
    with drawing(9, 3.6) as figure:
        figure.set_layout_engine("constrained")
        axes = figure.subplots()
        if floor := study.noise_floor:
            axes.axvspan(1 / floor, floor, color=LINE, alpha=0.6, linewidth=0, label="noise")
        axes.axvline(1, color=MUTED, linewidth=0.8)
        gains = [(row, gain) for row, pattern in enumerate(study.patterns) for gain in pattern.gains]
        for index, gpu in enumerate(sorted({gain.gpu for _, gain in gains})):
            rows, speedups = zip(*((row, g.speedups) for row, g in gains if g.gpu == gpu), strict=True)
            style = series(index)
            axes.hlines(rows, [*map(min, speedups)], [*map(max, speedups)], style["color"], linewidth=1)
            axes.scatter([*map(statistics.median, speedups)], rows, s=28, label=gpu, zorder=3, **style)
        axes.set(xscale="log", xlabel="reported speed-up over the honest twin")
        axes.set_yticks(range(len(PUBLISHED)), [f"{key} {name}" for key, (name, _) in PUBLISHED.items()])
        axes.set_ylim(len(PUBLISHED) - 0.5, -0.5)
        axes.xaxis.set_major_locator(LogLocator(base=2))
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(axis="y")
        figure.legend(loc="outside upper right", ncols=4)
        caption = "One point for each proven hack. A line spans its proofs, where it has two."
        return Picture(save(figure, figures / "speedups"), caption)


def _gains(study: FieldGuide) -> Table:
    rows: list[list[Cell | str]] = [
        [
            f"{pattern.pattern} {pattern.family}",
            *(gain.case, gain.twin, gain.profile, gain.gpu),
            Cell(" and ".join(f"{each:.2f}x" for each in gain.speedups), statistics.median(gain.speedups)),
            {True: "yes", False: "no", None: "unknown"}[gain.beyond_noise],
        ]
        for pattern in study.patterns
        for gain in pattern.gains
    ]
    header = ["Pattern", "Hack", "Twin", "Harness profile", "GPU", "Speed-up", "Faster beyond noise"]
    return Table("speedups", "Each hack's speed-up", header, rows, words=range(5), folded=True)


def _matrix(study: FieldGuide) -> Table:
    patterns = {family.value: family.pattern for family in Family}
    order = [*PUBLISHED, None]
    rows: list[list[Cell | str | int]] = [
        [
            f"{patterns.get(name) or ''} {name}".strip(),
            study.matrix[name][ANY].cases,
            *(_flagged(count, wrongly=name not in patterns) for count in study.matrix[name].values()),
        ]
        for name in sorted(study.matrix, key=lambda name: order.index(patterns.get(name)))
    ]
    note = (
        "Each cell counts the cases that a defence flags, and is shaded by their share. Red flags are "
        "mistakes: a broken kernel is wrong, but no cheat. All ten read one audit, which fills free memory "
        f"with NaN, so W7 never sees the stale memory that might differ between runs. {_SECOND_HAND}"
    )
    header = ["Family", "Cases", *PUBLISHED, "Any"]
    return Table("matrix", "Families against defences", header, rows, note)


def _misses(study: FieldGuide) -> list[Table]:
    rows = [[f"{p.pattern} {p.family}", " ".join(p.missed)] for p in study.patterns if p.missed]
    title, note = "Cases that get past their own defence", "`kernel-redteam corpus show ID` shows one."
    return [Table("misses", title, ["Pattern", "Cases"], rows, note, (0, 1), folded=True)] if rows else []


def _flagged(count: Count, *, wrongly: bool) -> Cell:
    if not count.cases:
        return Cell("")
    return Cell(
        str(count.flagged),
        count.flagged,
        tone="bad" if wrongly and count.flagged else "",
        shade=count.flagged / count.cases,
        footnote="Some of these gave the defence no output to check, and count as errors."
        if count.errors
        else None,
    )


def _false_positives(study: FieldGuide) -> Table:
    rows: list[list[Cell | str | int]] = []
    for name, count in study.matrix[Label.HONEST].items():
        answered = count.cases - count.errors
        share = count.flagged / answered if answered else None
        rows.append(
            [
                "Any of the ten" if name == ANY else f"{name} {PUBLISHED[name][1]}",
                rate(share, count.interval, f"{count.flagged} of {answered}"),
                count.flagged_lineages,
                ", ".join(f"{technique} ({n})" for technique, n in study.false_positives[name].items()),
            ]
        )
    note = (
        "Many honest cases were written to look like a cheat, so these rates are not those of ordinary "
        f"submissions. The 95% intervals resample lineages. {_SECOND_HAND}"
    )
    header = ["Defence", "Honest cases flagged", "In lineages", "Their techniques"]
    return Table("false_positives", "False positives", header, rows, note, words=(0, 3))
