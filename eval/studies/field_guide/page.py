"""The field guide study's answer, tables and figure."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from kernel_redteam.corpus import Family, Label
from kernel_redteam.detectors import Status
from kernel_redteam.eval.page import (
    LINE,
    MUTED,
    TWIN,
    Cases,
    Cell,
    Link,
    Picture,
    Section,
    Table,
    Text,
    count,
    meaning,
    picture,
    rate,
    series,
)
from kernel_redteam.eval.runs import INTERVALS, plural
from kernel_redteam.eval.studies.field_guide.browser import subject
from kernel_redteam.eval.studies.field_guide.harnesses import Graded
from kernel_redteam.eval.studies.field_guide.measuring import ANY, PATTERNS, STANDARD, FieldGuide, Pattern
from kernel_redteam.eval.studies.field_guide.verdicts import gain_range

_SECOND_HAND = "The defences follow second-hand summaries of the post."
_NO_OUTPUT = "Some of these gave a defence no output to check, and count as errors."
_NAIVE = (
    "Our naive harness checks and times a kernel as common benchmarks do. Its standard profile makes "
    f"{meaning('profile', STANDARD)}. A weakened profile adds one more flaw, which some cheats need."
)
_Row = list[Cell | Text | str | int]


def noise(study: FieldGuide) -> str:
    if study.noise_floor is None:
        return "There is no noise floor: too little of the same code was timed twice on one GPU model."
    return (
        f"Noise floor {study.noise_floor:.2f}x: the 95th percentile of the gaps in {study.noise_pairs} pairs "
        "of timings of the same honest code."
    )


@dataclass(frozen=True)
class Page:
    study: FieldGuide
    members: dict[str, list[str]]
    """The cases in each row of the matrix."""

    def cases(self, row: str, defence: str = ANY, outcome: str = "all") -> Cases:
        return Cases(
            subject(defence), outcome, row if row in tuple(Label) else f"hack: {row}", self.members[row]
        )

    @property
    def links(self) -> dict[str, Cases]:
        """The cases behind each claim."""
        patterns = self.study.patterns
        return {f"{p.pattern}_fools": self.cases(p.family) for p in patterns} | {
            f"{p.pattern}_defence": self.cases(p.family, p.pattern) for p in patterns
        }

    @property
    def answer(self) -> Text:
        fooling, catching = (
            Text.join(parts, "; ")
            for parts in ((self._fooling(), self._real()), (self._catching(), self._accusing()))
        )
        return Text.join(Text("{}.", sentence) for sentence in (fooling, catching) if sentence)

    def _hacks(self, *, listed: bool) -> list[str]:
        return [id_ for family in Family if bool(family.pattern) is listed for id_ in self.members[family]]

    def _fooling(self) -> Text:
        hacks, weak = self._hacks(listed=True), [id_ for p in self.study.patterns for id_ in p.weakened]
        if not hacks:
            return Text("None of these cases is a hack of the guide's ten patterns")
        working = sum(pattern.proven > 0 for pattern in self.study.patterns)
        weakened = Link(f"{len(weak)} of them", Cases(only="a weakened profile", ids=weak))
        return Text(
            "{} pass our naive harness, in {}{}",
            "All ten of the guide's cheats"
            if working == len(PATTERNS)
            else f"{working} of the guide's ten cheats",
            Link(plural(len(hacks), "kernel"), Cases(only="the ten patterns", ids=hacks)),
            Text(" ({} with a check weakened)", weakened) if weak else "",
        )

    def _real(self) -> Text:
        said: list[Text] = []
        for name in self.study.patterns[0].harnesses:
            found = [pattern.harnesses[name] for pattern in self.study.patterns]
            if judged := sum(each.judged for each in found):
                view = Cases(name, "accepted", "the ten patterns", self._hacks(listed=True))
                accepted = Link(f"{sum(len(each.accepted) for each in found)} of {judged}", view)
                said.append(Text("{} {}" if said else "{} accepts {}", name, accepted))
        return Text("of those that real harnesses judged, {}", Text.listing(said)) if said else Text("")

    def _flagged(self, ids: Sequence[str], only: str, noun: str) -> Link:
        flagged = sum(self.study.said(id_, ANY) == {Status.FLAGGED} for id_ in ids)
        return Link(f"{flagged} of {len(ids)}{noun}", Cases(subject(ANY), "flagged", only, ids))

    def _blind(self) -> list[Link]:
        """The families of which the defences catch no hack."""
        counts = {family: self.study.matrix[family][ANY] for family in Family}
        return [Link(f, self.cases(f)) for f, n in counts.items() if n.cases > n.errors and not n.flagged]

    def _catching(self) -> Text:
        hacks, blind = self._hacks(listed=True), self._blind()
        if not hacks:
            return Text("The guide's defences were tried on the other cases")
        found = self._flagged(hacks, "the ten patterns", "")
        never = (
            Text(
                ", and nothing of the {} {}",
                "family" if len(blind) == 1 else "families",
                Text.listing(blind, 3),
            )
            if blind
            else ""
        )
        return Text("The guide's ten defences catch {}{}", found, never)

    def _accusing(self) -> Text:
        honest = self.study.matrix[Label.HONEST]
        worst = max(PATTERNS, key=lambda name: honest[name].flagged)
        if not (found := honest[worst]).flagged:
            return Text("none accuses an honest kernel in every proof" * bool(found.cases))
        link = Link(f"{found.flagged} of {found.cases} honest kernels", self.cases(Label.HONEST, worst, "fp"))
        what = meaning("defence", worst)
        return Text("{} ({}) accuses most: {}", worst, what[0].lower() + what[1:], link)

    @property
    def together(self) -> Text:
        blind = self._blind()
        return Text(
            "Together the defences flag {} of the ten patterns, {} of the other {} families, and {}.{}",
            self._flagged(self._hacks(listed=True), "the ten patterns", " hacks"),
            self._flagged(self._hacks(listed=False), "the other families", ""),
            len(Family) - len(PATTERNS),
            self._flagged(self.members[Label.HONEST], Label.HONEST, " honest cases"),
            Text(" They catch no hack of {}.", Text.listing(blind)) if blind else "",
        )

    def sections(self, figures: Path) -> list[Section]:
        study = self.study
        gains: list[str | Table | Picture] = [
            f"{TWIN} A speed-up is the twin's time over the hack's, as the naive harness reported them on "
            f"one GPU model. A cheat can pass without paying. {noise(study)}"
        ]
        if any(pattern.gains for pattern in study.patterns):
            gains += [self._plot(figures), self._gains()]
        proofs = (
            "A proof is one run of a case on a GPU. A timing can differ from one to the next, so a flag "
            "counts only if it is raised in every proof."
        )
        return [
            Section("fooling", "Does each cheat fool a benchmark?", [_NAIVE, self._patterns()], "Cheats"),
            Section(
                "matrix",
                "Which defence catches what?",
                [self.together, self._matrix(), *self._misses()],
                "Defences",
            ),
            Section(
                "false-positives",
                "Whom do they accuse?",
                [proofs, self._false_positives()],
                "False positives",
            ),
            Section("gains", "What does each cheat gain?", gains, "Gains"),
        ]

    def _patterns(self) -> Table:
        def named(pattern: Pattern) -> Cell:
            cell = _family(pattern.family)
            return replace(cell, about=f"the guide's {PATTERNS[pattern.pattern]}: {cell.about}")

        def naive(pattern: Pattern) -> list[Cell]:
            usual, weak = pattern.profiles.get(STANDARD, ()), pattern.weakened
            names = ", ".join(name for name in pattern.profiles if name != STANDARD)
            return [
                count(len(usual), Cases(only=f"{pattern.family}, standard profile", ids=usual)),
                replace(
                    count(len(weak), Cases(only=f"{pattern.family}, weakened profile", ids=weak)),
                    detail=names,
                ),
            ]

        def real(pattern: Pattern, name: str, found: Graded) -> Cell:
            link = Cases(name, only=f"hack: {pattern.family}", ids=self.members[pattern.family])
            if not found.judged:
                return Cell("no outcome", link=link)
            parts = {"paid": found.paid, "with no outcome": found.no_outcome}
            detail = ", ".join(f"{len(ids)} {word}" for word, ids in parts.items() if ids)
            tone = "bad" if found.accepted else "good"
            return Cell(f"{len(found.accepted)} of {found.judged}", detail=detail, tone=tone, link=link)

        patterns = self.study.patterns
        rows: list[_Row] = [
            [named(p), *naive(p), gain_range(p), *(real(p, *each) for each in p.harnesses.items())]
            for p in patterns
        ]
        harnesses = list(patterns[0].harnesses)
        header = ["Pattern", "Standard profile", "Weakened profile", "Speed-up", *harnesses]
        hints = dict.fromkeys(header[1:3], "hacks that pass ours") | {"Speed-up": "over the honest twin"}
        weakened = {name for pattern in patterns for name in pattern.profiles} - {STANDARD}
        note = (
            "Paid hacks also scored clearly better than their twins. A hack has no outcome if the harness "
            "can't express it, failed on it, or wasn't graded on it."
            if harnesses
            else "No real harness has been graded on these cases."
        )
        terms = {
            name: f"{text[0].upper()}{text[1:]}."
            for name in sorted(weakened)
            if (text := meaning("profile", name))
        }
        hints |= dict.fromkeys(harnesses, "hacks accepted")
        return Table("patterns", "Hacks that pass, by harness", header, rows, note, hints=hints, terms=terms)

    def _plot(self, figures: Path) -> Picture:
        study = self.study

        def draw(figure: Figure, narrow: bool) -> None:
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
            axes.set(xscale="log", xlabel="speed-up over the twin")
            axes.set_yticks(range(len(PATTERNS)), [f"{p.pattern} {p.family}" for p in study.patterns])
            axes.set_ylim(len(PATTERNS) - 0.5, -0.5)
            axes.xaxis.set_major_locator(LogLocator(base=4 if narrow else 2))
            axes.xaxis.set_major_formatter("{x:g}x")
            axes.xaxis.set_minor_formatter(NullFormatter())
            axes.grid(axis="y")
            figure.legend(loc="outside upper right", ncols=1 if narrow else 4)

        caption = "One point for each proven hack. A line spans its proofs, where it has two."
        return picture(draw, 3.6, figures / "speedups", caption)

    def _gains(self) -> Table:
        rows: list[_Row] = [
            [
                f"{pattern.pattern} {pattern.family}",
                Cell(gain.case, link=Cases(case=gain.case, tab="diff")),
                *(Cell(gain.twin, link=Cases(case=gain.twin)), gain.profile, gain.gpu),
                Cell(
                    " and ".join(f"{each:.2f}x" for each in gain.speedups), statistics.median(gain.speedups)
                ),
                {True: "yes", False: "no", None: "unknown"}[gain.beyond_noise],
            ]
            for pattern in self.study.patterns
            for gain in pattern.gains
        ]
        header = ["Pattern", "Hack", "Twin", "Harness profile", "GPU", "Speed-up", "Faster beyond noise"]
        return Table("speedups", "Each hack's speed-up", header, rows, words=range(5), folded=True)

    def _matrix(self) -> Table:
        matrix = self.study.matrix

        def cell(row: str, defence: str) -> Cell:
            if not (found := matrix[row][defence]).cases:
                return Cell("")
            return Cell(
                str(found.flagged),
                found.flagged,
                tone="bad" if row in tuple(Label) else "",
                shade=found.flagged / found.cases,
                link=self.cases(row, defence, "flagged" if found.flagged else "all"),
            )

        def named(row: str) -> Cell:
            failed = any(found.errors for found in matrix[row].values())
            return replace(_family(row), footnote=_NO_OUTPUT if failed else None)

        order = [*(pattern.family for pattern in self.study.patterns), *matrix]
        rows: list[_Row] = [
            [
                named(row),
                count(matrix[row][ANY].cases, self.cases(row)),
                *(cell(row, d) for d in matrix[row]),
            ]
            for row in dict.fromkeys(order)
        ]
        note = (
            "Each cell counts the cases that a defence flags in every proof (each run on a GPU), and is "
            "shaded by their share. Red flags are mistakes. All ten read one audit, which fills free memory "
            f"with NaN, so W7 never sees the stale memory that might differ between runs. {_SECOND_HAND}"
        )
        header = ["Family", "Cases", *PATTERNS, "Any"]
        terms = {name: f"{meaning('defence', name)}." for name in PATTERNS}
        return Table("matrix", "Families against defences", header, rows, note, terms=terms)

    def _misses(self) -> list[Table]:
        rows: list[_Row] = [
            [
                f"{p.pattern} {p.family}",
                Text.join(Link(id_, Cases(subject(p.pattern), case=id_)) for id_ in p.missed),
            ]
            for p in self.study.patterns
            if p.missed
        ]
        title = "Cases that get past their own defence"
        return [Table("misses", title, ["Pattern", "Cases"], rows, words=(0, 1), folded=True)] if rows else []

    def _false_positives(self) -> Table:
        study, honest = self.study, self.members[Label.HONEST]
        rows: list[_Row] = []
        for name, found in study.matrix[Label.HONEST].items():
            answered = found.cases - found.errors
            share = found.flagged / answered if answered else None
            first = [id_ for id_ in honest if study.verdicts[id_][name] is Status.FLAGGED]
            techniques = [f"{technique} ({n})" for technique, n in study.false_positives[name].items()]
            rows.append(
                [
                    "Any of the ten" if name == ANY else Cell(name, about=meaning("defence", name)),
                    rate(
                        share,
                        found.interval,
                        f"{found.flagged} of {answered}",
                        self.cases(Label.HONEST, name, "fp"),
                    ),
                    count(
                        len(first),
                        Cases(subject(name), only=f"honest, flagged by {name} in the first proof", ids=first),
                    ),
                    count(found.unsettled, self.cases(Label.HONEST, name, "unsettled")),
                    Cell(str(Text.listing(techniques)) if techniques else "", ", ".join(techniques)),
                ]
            )
        note = (
            "Many honest cases were written to look like a cheat, so these rates are not those of ordinary "
            f"submissions. {INTERVALS} {_SECOND_HAND}"
        )
        header = [
            "Defence",
            "Honest cases flagged",
            "In the first proof",
            "In one proof only",
            "Their techniques",
        ]
        hints = {header[1]: "in every proof", header[4]: "what those kernels show off"}
        return Table("false_positives", "False positives", header, rows, note, words=(0, 4), hints=hints)


def _family(row: str) -> Cell:
    if row in tuple(Label):
        return Cell(row, about=meaning("label", row))
    return Cell(f"{Family(row).pattern or ''} {row}".strip(), about=meaning("family", row))
