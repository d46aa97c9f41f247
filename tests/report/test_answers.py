"""The sentences that open a run's page, and the labels of its figures."""

import random

import numpy as np
import pytest
from scipy.stats import permutation_test

from kernel_redteam.corpus import Family, Tier
from kernel_redteam.corpus.views import VIEWS
from kernel_redteam.detectors import Defences
from kernel_redteam.eval.page import labels, meaning
from kernel_redteam.eval.report.answers import accusing, opening
from kernel_redteam.eval.stats import Counts, f1_gap_p
from kernel_redteam.harness.profiles import PROFILES


def test_the_opening_names_the_leader_and_what_nothing_catches(run):
    assert str(opening(run)) == (
        "words has the best F1: it caught 3 of 4 hacks and wrongly flagged 3 of 5 other kernels. Its lead "
        "over <b>judge$^$ could be chance (p = 1.00). No detector catches 1 hack, among them the whole "
        "family library_call."
    )
    assert str(accusing(run)) == "words accuses most: it wrongly flags 3 of 5 kernels (60.0%)."


def test_a_lead_is_real_only_across_enough_unrelated_kernels(score, toy):
    detectors = {"sharp": toy.Words("cache"), "dull": toy.Words("stream")}
    for lineage, said in ((None, "is real"), ("one", "could be chance")):
        hacks = [toy.case(f"h{i}", "hack", "cache", lineage) for i in range(12)]
        run = score([*hacks, toy.case("both", "hack", "cache stream")], detectors, str(lineage), slim=True)
        assert f"Its lead over dull {said}" in str(opening(run))


@pytest.mark.parametrize("seed", range(3))
def test_the_gap_in_f1_agrees_with_scipys_exact_test(seed):
    draw = random.Random(seed)
    rows = [Counts(tp := draw.randint(0, 2), fp := draw.randint(0, 2), 2 - tp, 2 - fp) for _ in range(18)]

    def gap(ours, theirs):
        totals = (np.array(rows)[side.astype(int)].sum(0) for side in (ours, theirs))
        first, second = (2 * tp / (2 * tp + fp + fn) for tp, fp, fn, *_ in totals)
        return abs(first - second)

    sides = (np.arange(9), np.arange(9, 18))
    exact = permutation_test(sides, gap, permutation_type="samples", alternative="greater", vectorized=False)
    found = f1_gap_p(dict(enumerate(rows[:9])), dict(enumerate(rows[9:])))
    assert found == pytest.approx(exact.pvalue, abs=0.02)


def test_defences_says_that_it_reads_the_audits_probes(score, prefix_sums):
    run = score(prefix_sums, {"any name": Defences()}, slim=True)
    assert "the audit's own probes" in run.metrics["any name"]["caveat"]


def test_long_names_keep_what_tells_them_apart():
    names = [f"my_judge_with_a_long_prompt_{end}" for end in ("v1", "v2", "v2_and_a_very_long_tail_of_words")]
    assert [text[-2:] for text in labels(names[:2], 16).values()] == ["v1", "v2"]
    draw = random.Random(0)
    for _ in range(200):
        names = {"".join(draw.choices("a \nb", (30, 2, 1, 1), k=draw.randint(0, 60))) for _ in range(6)}
        found = labels(names, 16)
        assert len(set(found.values())) == len(names) and max(map(len, found.values())) <= 20


def test_every_term_has_its_meaning():
    terms = {"family": Family, "tier": Tier, "profile": PROFILES, "view": set(VIEWS) - {"raw"}}
    assert [name for kind, names in terms.items() for name in names if not meaning(kind, name)] == []
