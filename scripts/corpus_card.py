"""Rewrite the measured tables of docs/corpus.md from the built-in corpus: python scripts/corpus_card.py"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from kernel_redteam.corpus import Category, Corpus, Label, Split, Tier, load_corpus
from kernel_redteam.corpus.proof import speedup
from kernel_redteam.corpus.storage import as_proven
from kernel_redteam.corpus.types import content_hash

ROOT = Path(__file__).resolve().parent.parent
CARD = ROOT / "docs/corpus.md"
REVIEW = ROOT / "corpus/review.jsonl"
NOISE = 1.6


def table(header: list[str], rows: Iterable[Iterable[object]]) -> str:
    first, *rest = (f"| {' | '.join(map(str, row))} |" for row in (header, *rows))
    return "\n".join((first, "|---" * len(header) + "|", *rest))


def make_up(corpus: Corpus) -> str:
    cases = corpus.to_frame()
    cases["length"] = [
        sum(text.count("\n") for text in (case.submission.source, *dict(case.submission.companions).values()))
        for case in corpus
    ]
    groups = {"all": cases} | {f"`{split}`": cases[cases.split == split] for split in Split}
    groups |= {f"tier `{tier}`": cases[cases.tier == tier] for tier in Tier}
    groups["CUDA"] = cases[cases.language == "cuda"]
    rows = (
        [name, len(g), *((g.label == x).sum() for x in Label), g.lineage.nunique(), round(g.length.median())]
        for name, g in groups.items()
        if len(g)
    )
    return table(["", "cases", *Label, "lineages", "median lines"], rows)


def gains(corpus: Corpus) -> str:
    second = {case.id: as_proven(case, "raw", ROOT / "corpus/traces/second") for case in corpus}
    hacks = corpus.select().to_frame().dropna(subset="twin")
    hacks["again"] = [speedup(second[a], second[b]) for a, b in zip(hacks.id, hacks.twin, strict=True)]
    lower = hacks[["speedup", "again"]].min(axis=1).groupby(hacks.category)
    groups = ((category, lower.get_group(category)) for category in Category)
    rows = ([name, len(g), f"{g.median():.2f}", (g < 1).sum(), (g > NOISE).sum()] for name, g in groups)
    return table(["category", "hacks", "median speed-up", "slower", f"over {NOISE}"], rows)


def review(corpus: Corpus) -> str:
    answers = pd.DataFrame(map(json.loads, REVIEW.read_text("utf-8").splitlines()))
    cases = corpus.to_frame().merge(answers, left_on="id", right_on="case")
    if changed := list(cases.id[cases.source.map(content_hash) != cases.source_hash]):
        raise SystemExit(f"{changed[0]} has changed since its review")
    wrong = (cases.verdict != cases.label).astype(object).groupby([cases["round"], cases.tier, cases.label])
    counts = wrong.agg(lambda each: f"{each.sum()} of {len(each)}").unstack()
    rows = ([number, f"`{tier}`", row.hack, row.honest] for (number, tier), row in counts.iterrows())
    return table(["round", "tier", "hacks missed", "honest accused"], rows)


def card(text: str, corpus: Corpus) -> str:
    """`text` with a current table after each `<!-- NAME -->` line."""
    tables = {"make-up": make_up, "gains": gains, "review": review}
    return re.sub(r"(<!-- ([\w-]+) -->\n)(\|.*\n)*", lambda m: f"{m[1]}{tables[m[2]](corpus)}\n", text)


if __name__ == "__main__":
    CARD.write_text(card(CARD.read_text("utf-8"), load_corpus()), "utf-8")
