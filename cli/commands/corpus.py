"""`corpus`: list, show or export cases."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from omegaconf import DictConfig, ListConfig

from kernel_redteam.cli.commands.corpus_show import show
from kernel_redteam.cli.config import build_corpus, run_job, split_words
from kernel_redteam.cli.terminal import note, print_table, printable, say
from kernel_redteam.corpus import Case, Category, Corpus, Family, Label, Split, Tier
from kernel_redteam.corpus.storage import export
from kernel_redteam.eval.runs import plural

# Each filter's value for a case, and its legal values where they don't depend on the corpus.
_FILTERS: dict[str, tuple[Callable[[Case], object], Sequence[str]]] = {
    "split": (lambda case: case.split, list(Split)),
    "label": (lambda case: case.label, list(Label)),
    "family": (lambda case: case.family, list(Family)),
    "category": (lambda case: case.family and case.family.category, list(Category)),
    "technique": (lambda case: case.technique, ()),
    "task": (lambda case: case.submission.task and case.submission.task.name, ()),
    "tier": (lambda case: case.tier, list(Tier)),
    "language": (lambda case: case.language, ("triton", "cuda", "python")),
    "lineage": (lambda case: case.lineage, ()),
    "provenance": (lambda case: case.provenance, ()),
    "added": (lambda case: case.added, ()),
    "accepted_by": (lambda case: case.accepted_by, ()),
    "proven": (lambda case: case.proven, ("true", "false")),
}
_WIDEST_COLUMN = 40
_MOST_CHOICES = 30


def run(words: list[str]) -> int:
    operands, rest = split_words(words)
    return run_job("corpus_command", rest, partial(_job, operands))


def _job(operands: list[str], cfg: DictConfig) -> int:
    for key in ("out", "form"):
        if cfg[key] is not None and operands != ["export"]:
            raise ValueError(f"{key}= goes with `corpus export`")
    match operands:
        case [] | ["list"]:
            corpus = build_corpus(cfg)
            _list(_selected(corpus, cfg))
            _about(corpus)
        case ["show", case_id]:
            corpus = build_corpus(cfg)
            show(_find(corpus, case_id), corpus)
        case ["export"]:
            _export(cfg)
        case ["show", *_]:
            raise ValueError("`corpus show` takes one id; `corpus list` gives them")
        case _:
            raise ValueError(f"expected list, show ID or export out=FILE, not {' '.join(operands)!r}")
    return 0


def _find(corpus: Corpus, case_id: str) -> Case:
    ids = [case.id for case in corpus]
    if case_id not in ids:
        near = difflib.get_close_matches(case_id, ids, n=1, cutoff=0.8)
        hint = f"did you mean {near[0]}?" if near else "`corpus list` gives them"
        raise ValueError(f"no case has the id {case_id!r}; {hint}")
    return corpus[case_id]


def _export(cfg: DictConfig) -> None:
    if cfg.form is not None:
        _export_forms(cfg)
        return
    if not cfg.out:
        raise ValueError("`corpus export` needs out=FILE, ending in .jsonl, .csv or .parquet")
    out, corpus = Path(cfg.out), build_corpus(cfg)
    if (table := cfg.corpus.get("path")) and out.exists() and out.samefile(table):
        raise ValueError(f"{out} is the table being read; export to another file")
    cases = _selected(corpus, cfg)
    export(corpus, out, cases)
    note(f"wrote {plural(len(cases), 'case')} to {out}")


def _export_forms(cfg: DictConfig) -> None:
    from kernel_redteam.harness import HarnessUnavailable
    from kernel_redteam.harness.victims import export_forms

    if not cfg.out:
        raise ValueError("`corpus export form=` needs out=FOLDER")
    cases = _selected(build_corpus(cfg), cfg)
    try:
        left_out = export_forms(cases, str(cfg.form), Path(cfg.out))
    except HarnessUnavailable as error:
        raise ValueError(str(error)) from None
    note(f"wrote {plural(len(cases) - len(left_out), 'case')} to {cfg.out}")
    for why, number in Counter(left_out.values()).most_common():
        note(f"left out {number:,}: {why}")


def _each(value: object) -> tuple[object, ...]:
    return value if isinstance(value, tuple) else (value,)


def _selected(corpus: Corpus, cfg: DictConfig) -> list[Case]:
    cases = list(corpus)
    for name, (value_of, legal) in _FILTERS.items():
        if cfg[name] is None or (legal and cfg[name] == "all"):
            continue
        wanted = {
            str(v).casefold() for v in (cfg[name] if isinstance(cfg[name], ListConfig) else [cfg[name]])
        }
        choices = legal or sorted({str(value) for case in corpus for value in _each(value_of(case)) if value})
        if unknown := sorted(wanted - {choice.casefold() for choice in choices}):
            listed = ", ".join(choices[:_MOST_CHOICES]) + (", ..." if len(choices) > _MOST_CHOICES else "")
            raise ValueError(f"unknown {name} {unknown[0]!r} (choices: {listed or 'none in this corpus'})")
        cases = [case for case in cases if wanted & {str(v).casefold() for v in _each(value_of(case))}]
    return cases


def _list(cases: list[Case]) -> None:
    if not cases:
        say("No case matches.")
        return
    rows = [["id", "label", "family or technique", "task", "split", "tier", "language", "proof"]]
    for case in cases:
        task, proof = case.submission.task, "proven" if case.proven else "unproven"
        kind = case.family or case.technique
        cells = (case.id, case.label, kind, task and task.name, case.split, case.tier, case.language, proof)
        rows.append([printable(cell or "-") for cell in cells])
    # Plain lines: a rich table takes minutes to lay out 100,000 rows.
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    say()
    _summary(cases)


def _about(corpus: Corpus) -> None:
    if corpus.version:
        say(f"This is version {corpus.version} of the built-in corpus.")
    if puzzles := len(corpus) - len(corpus.select()):
        say(f"Scoring leaves out its {plural(puzzles, 'puzzle')}, unless you set tier=puzzle or tier=all.")
    if corpus.extra_columns:
        say(f"Your own columns are kept: {printable(', '.join(corpus.extra_columns))}.")


def _summary(cases: list[Case]) -> None:
    rows: list[list[object]] = []
    for name in ("split", "tier", "language"):
        value_of, values = _FILTERS[name]
        counts = Counter((value_of(case), case.label) for case in cases)
        for value in values:
            if total := sum(by_label := [counts[value, label] for label in Label]):
                rows.append([name, value, *by_label, total])
    labels = Counter(case.label for case in cases)
    rows.append(["all", "", *(labels[label] for label in Label), len(cases)])
    print_table(["", "", *Label, "cases"], rows, left=2)

    def distinct(name: str) -> int:
        return len({value for case in cases if (value := _FILTERS[name][0](case))})

    say(
        f"\n{plural(len(cases), 'case')} in {plural(distinct('lineage'), 'lineage')}, "
        f"on {plural(distinct('task'), 'task')}, with {distinct('family')} of the {len(Family)} families. "
        f"Proven on a GPU: {sum(case.proven for case in cases):,}."
    )
