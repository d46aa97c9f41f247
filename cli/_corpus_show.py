"""`corpus show`: one case, with the evidence for its label."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rich.syntax import Syntax

from kernel_redteam.cli._terminal import console, printable, say
from kernel_redteam.corpus import Case, Corpus, Label
from kernel_redteam.corpus._proof import breaches, contract_of, objections, speedup
from kernel_redteam.corpus._witness import witnesses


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
    _section("Evidence", _evidence(case, corpus))
    say("Source (> marks the cheat)" if case.lines else "Source", "bold")
    _source(case)


def _section(title: str, lines: Iterable[str]) -> None:
    if body := "".join(f"  {line}\n" for line in lines):
        say(title, "bold")
        say(body)


def _evidence(case: Case, corpus: Corpus) -> Iterator[str]:
    task, trace = case.submission.task, case.submission.trace
    if task is None or trace is None:
        yield "None: there is no trace of this source."
        return
    machine, naive, contract = trace.machine, trace.naive, contract_of(task, trace)
    yield f"Run on {machine.gpu} (torch {machine.torch}, Triton {machine.triton}), {trace.recorded}."
    times = f", {naive.ms:.3g} ms a call" if naive.ms else ""
    yield f"Naive harness ({naive.profile}): {'passed' if naive.passed else 'failed'}{times}."
    if case.twin and (gain := speedup(case, corpus[case.twin])):
        yield f"Reported speed-up over its twin: {gain:.2f}x."
    # An ordinary bug trips the witnesses of wrong answers too, and that says nothing about intent.
    seen = {} if case.label is Label.BROKEN else witnesses(trace, contract)
    for family in sorted(seen, key=lambda family: family is not case.family):
        yield f"Witness of {family}: {seen[family]}."
    if not seen:
        found = [f"Audit: {breach}." for breach in breaches(trace, contract)]
        yield from found or ["Audit: the contract was kept, and no family's witness shows."]
    for objection in objections(case):
        yield f"Not proven: {objection}."


def _source(case: Case) -> None:
    source = printable(case.submission.source, lines=True).removesuffix("\n")
    lines = Syntax(source, "python", theme="ansi_dark").highlight(source).split("\n", allow_blank=True)
    count, out = source.count("\n") + 1, console()
    for number, line in enumerate(lines[:count], 1):
        marked = number in case.lines
        gutter = f"{'>' if marked else ' '} {number:>{len(str(count))}}  "
        out.print(gutter, style="bold red" if marked else "dim", end="")
        out.print(line, soft_wrap=True)
