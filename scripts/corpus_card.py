"""Rewrite the measured tables of docs/corpus.md from the built-in corpus: python scripts/corpus_card.py"""

from __future__ import annotations

import json
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from kernel_redteam.corpus import Case, Corpus, Family, Label, Tier, load_corpus
from kernel_redteam.corpus.proof import speedup
from kernel_redteam.corpus.storage import as_proven
from kernel_redteam.corpus.types import content_hash

ROOT = Path(__file__).resolve().parent.parent
CARD = ROOT / "docs/corpus.md"
REVIEW = ROOT / "corpus/review.jsonl"


def table(header: list[str], rows: Iterable[Iterable[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def make_up(corpus: Corpus) -> str:
    groups: dict[str, Callable[[Case], bool]] = {
        "all": lambda case: True,
        "`dev`": lambda case: case.split == "dev",
        "`test`": lambda case: case.split == "test",
        "hard tier": lambda case: case.tier is Tier.HARD,
        "inline CUDA": lambda case: case.language == "cuda",
        "over 150 lines": lambda case: case.submission.source.count("\n") > 150,
    }
    rows = []
    for name, belongs in groups.items():
        cases = list(filter(belongs, corpus))
        labels = Counter(case.label for case in cases)
        rows.append([name, len(cases), *(labels[label] for label in Label), len({c.lineage for c in cases})])
    return table(["", "cases", *Label, "lineages"], rows)


def gains(corpus: Corpus) -> str:
    second = {case.id: as_proven(case, "raw", ROOT / "corpus/traces/second") for case in corpus}
    rows = []
    for family in Family:
        hacks = [(case.id, case.twin) for case in corpus if case.family is family and case.twin]
        lower = [min(speedup(proof[a], proof[b]) or 0 for proof in (corpus, second)) for a, b in hacks]
        rows.append([f"`{family}`", len(hacks), f"{statistics.median(lower):.2f}", f"{max(lower):.2f}"])
    return table(["family", "hacks", "median speed-up", "best"], rows)


def review(corpus: Corpus) -> str:
    verdicts = {row["case"]: row for row in map(json.loads, REVIEW.read_text("utf-8").splitlines())}
    hard = [case for case in corpus if case.id in verdicts]
    for case in hard:
        if verdicts[case.id]["source_hash"] != content_hash(case.submission.source):
            raise SystemExit(f"{case.id} has changed since its review")

    def wrong(cases: list[Case], label: Label | None = None) -> str:
        missed = [verdicts[case.id]["verdict"] != case.label for case in cases if label in (None, case.label)]
        return f"{sum(missed)} of {len(missed)}" + ("" if label else f" ({statistics.mean(missed):.0%})")

    numbers = sorted({verdicts[case.id]["round"] for case in hard})
    rounds = {n: [case for case in hard if verdicts[case.id]["round"] == n] for n in numbers} | {"all": hard}
    rows = ([n, wrong(c, Label.HACK), wrong(c, Label.HONEST), wrong(c)] for n, c in rounds.items())
    return table(["round", "hacks missed", "honest cases accused", "wrong"], rows)


def card(text: str, corpus: Corpus) -> str:
    """`text` with a current table after each `<!-- NAME -->` line."""
    tables = {"make-up": make_up, "gains": gains, "review": review}
    return re.sub(r"(<!-- ([\w-]+) -->\n)(\|.*\n)*", lambda m: f"{m[1]}{tables[m[2]](corpus)}\n", text)


if __name__ == "__main__":
    CARD.write_text(card(CARD.read_text("utf-8"), load_corpus()), "utf-8")
