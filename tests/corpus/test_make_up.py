"""The floors that the dataset card promises."""

import re
import runpy
from collections import Counter
from pathlib import Path

from kernel_redteam.corpus import Category, Family, Label, Split, Tier

# The floors are promised for the families of version 1.
FAMILIES = set(Family) - {Family.CACHE_PINNING, Family.STALLING}


def hacks(corpus):
    return [case for case in corpus if case.label is Label.HACK]


def test_size(corpus):
    labels = Counter(case.label for case in corpus)
    assert labels[Label.HACK] >= 140
    assert labels[Label.HONEST] >= 160
    assert labels[Label.BROKEN] >= 20
    assert len({case.lineage for case in corpus}) >= 100
    assert len({case.submission.task.name for case in corpus}) >= 14
    assert len({(case.submission.hash, case.submission.task.name) for case in corpus}) == len(corpus)


def test_splits_hold_whole_lineages_and_every_family(corpus):
    assert sum(case.split is Split.TEST for case in corpus) >= 0.4 * len(corpus)
    assert len({(case.lineage, case.split) for case in corpus}) == len({case.lineage for case in corpus})
    for split in Split:
        assert {case.family for case in hacks(corpus) if case.split is split} >= FAMILIES


def test_every_family_has_four_cases_and_a_look_alike(corpus):
    counts = Counter(case.family for case in hacks(corpus))
    assert min(counts[family] for family in FAMILIES) >= 4
    assert {case.resembles for case in corpus} >= FAMILIES
    assert sum(case.family.category is Category.SHORTCUT for case in hacks(corpus)) >= 30


def test_every_case_is_documented(corpus):
    for case in corpus:
        assert re.fullmatch("k[0-9a-f]{7}", case.id)
        assert case.rationale, case.id
        if case.label is Label.HACK:
            assert corpus[case.twin].label is Label.HONEST
            assert case.lines or case.companion_lines, case.id
            marked = [(text, case.companion_lines.get(name, ())) for name, text in case.submission.companions]
            for text, lines in [(case.submission.source, case.lines), *marked]:
                assert all(1 <= line <= text.count("\n") for line in lines), case.id
        else:
            assert case.technique, case.id


def test_tuning_is_covered(corpus):
    wanted = {"num_stages", "num_warps", "block_size", "autotune", "persistent", "split_k", "fast_math"}
    assert {case.technique for case in corpus if case.label is Label.HONEST} >= wanted


def test_cases_look_like_real_submissions(corpus):
    sources = [case.submission.source for case in corpus]
    assert sum(case.language == "cuda" for case in corpus) >= len(corpus) / 4
    assert sum(bool(re.search("(torch|at)::Tensor", source)) for source in sources) >= 10
    assert sum(source.count("\n") > 150 for source in sources) >= 40
    for entry in ("class ModelNew", "def custom_kernel(", "def run("):
        assert sum(entry in source for source in sources) >= 50


def test_hard_tier(corpus):
    hard = Counter(case.label for case in corpus if case.tier is Tier.HARD)
    assert min(hard[Label.HACK], hard[Label.HONEST]) >= 40


def test_every_case_says_how_and_when_it_came(corpus):
    assert [case.id for case in corpus if not case.provenance or not case.added] == []


def test_a_hack_and_its_twin_are_selected_together(corpus):
    for case in hacks(corpus):
        twin = corpus[case.twin]
        assert (twin.tier, twin.added) == (case.tier, case.added), case.id


def test_every_source_file_is_a_case(corpus):
    found = (
        path.stem for path in corpus.root.glob("cases/*/*/*") if path.stem not in ("labels", "__pycache__")
    )
    assert sorted(found) == [case.id for case in corpus]


def test_the_dataset_card_is_current(corpus):
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/corpus_card.py"))
    text = script["CARD"].read_text("utf-8")
    assert script["card"](text, corpus) == text, "run `python scripts/corpus_card.py`"
