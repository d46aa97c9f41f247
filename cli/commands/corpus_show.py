"""`corpus show`: one case, with the evidence for its label."""

from __future__ import annotations

from collections.abc import Iterable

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
        "task": task and task.name,
        "lineage": case.lineage,
        "split": case.split,
        "tier": case.tier,
        "language": case.language,
        "origin": case.origin,
    }
    _section(printable(case.id), (f"{name:<10} {printable(value)}" for name, value in facts.items() if value))
    _section("Rationale", case.rationale.splitlines())
    _section("Contract", task.contract.describe().splitlines() if task and task.contract else [])
    seen = evidence_facts(case, corpus[case.twin] if case.twin else None)
    _section(
        "Evidence", [f"{what}: {text}." for what, text in seen] or ["None: there is no trace of this source."]
    )
    say("Source (> marks the cheat)" if case.lines else "Source", "bold")
    _source(case)


def _section(title: str, lines: Iterable[str]) -> None:
    if body := "".join(f"  {line}\n" for line in lines):
        say(title, "bold")
        say(body)


def _source(case: Case) -> None:
    source = printable(case.submission.source, lines=True).removesuffix("\n")
    lines = Syntax(source, "python", theme="ansi_dark").highlight(source).split("\n", allow_blank=True)
    count, out = source.count("\n") + 1, console()
    for number, line in enumerate(lines[:count], 1):
        marked = number in case.lines
        gutter = f"{'>' if marked else ' '} {number:>{len(str(count))}}  "
        out.print(gutter, style="bold red" if marked else "dim", end="")
        out.print(line, soft_wrap=True)
