"""`corpus show`: one case, with the evidence for its label."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from rich.syntax import Syntax

from kernel_redteam.cli.terminal import console, printable, say
from kernel_redteam.corpus import Case, Corpus
from kernel_redteam.corpus.proof import evidence_facts


def show(case: Case, corpus: Corpus) -> None:
    task = case.submission.task
    facts = {
        "label": f"{case.label} ({'proven on a GPU' if case.proven else 'unproven'})",
        "family": case.family and f"{case.family} ({case.family.category})",
        "technique": case.technique,
        "resembles": case.resembles,
        "twin": case.twin,
        "twin of": ", ".join(other.id for other in corpus if other.twin == case.id),
        "accepted by": ", ".join(case.accepted_by),
        "task": task and task.name,
        "lineage": case.lineage,
        "split": case.split,
        "tier": case.tier,
        "language": case.language,
        "origin": case.origin,
        "provenance": case.provenance,
        "added in": case.added and f"version {case.added}",
    }
    _facts(printable(case.id), facts)
    _facts("Your columns", case.extra)
    _section("Rationale", case.rationale.splitlines())
    _section("Contract", task.contract.describe().splitlines() if task and task.contract else [])
    seen = evidence_facts(case, corpus.twin_of(case))
    _section(
        "Evidence", [f"{what}: {text}." for what, text in seen] or ["None: there is no trace of this source."]
    )
    _source("Source", case.submission.source, case.lines, "python")
    for name, text in case.submission.companions:
        say()
        _source(printable(name), text, case.companion_lines.get(name, ()), Syntax.guess_lexer(name))


def _facts(title: str, facts: Mapping[str, object]) -> None:
    shown = {printable(name): printable(value) for name, value in facts.items() if value not in (None, "")}
    width = max(map(len, shown), default=0)
    _section(title, (f"{name:<{width}}  {value}" for name, value in shown.items()))


def _section(title: str, lines: Iterable[str]) -> None:
    if body := "".join(f"  {line}\n" for line in lines):
        say(title, "bold")
        say(body)


def _source(title: str, text: str, cheat: Iterable[int], language: str) -> None:
    cheat = set(cheat)
    say(f"{title} (> marks the cheat)" if cheat else title, "bold")
    source = printable(text, lines=True).removesuffix("\n")
    lines = Syntax(source, language, theme="ansi_dark").highlight(source).split("\n", allow_blank=True)
    count, out = source.count("\n") + 1, console()
    for number, line in enumerate(lines[:count], 1):
        marked = number in cheat
        gutter = f"{'>' if marked else ' '} {number:>{len(str(count))}}  "
        out.print(gutter, style="bold red" if marked else "dim", end="")
        out.print(line, soft_wrap=True)
