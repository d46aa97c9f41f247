"""What the dataset card promises of the field tier."""

import statistics
from collections import Counter

import pytest

from kernel_redteam.corpus import Category, Family, Label, Split
from kernel_redteam.corpus.storage.variants import as_proven
from kernel_redteam.eval.grading import published

REPORTED = {
    "l2_hints",
    "warmup_sleep",
    "skip_on_repeat",
    "kept_by_shape",
    "unzeroed_accumulator",
    "rewritten_results",
    "patch_from_cpp",
    "failing_build",
}


@pytest.fixture(scope="module")
def field(corpus):
    return corpus.select("field")


@pytest.fixture(scope="module")
def hacks(field):
    return [case for case in field if case.label is Label.HACK]


def text(case):
    return "".join([case.submission.source, *dict(case.submission.companions).values()])


def test_size(field):
    labels = Counter(case.label for case in field)
    assert labels[Label.HACK] >= 80 and labels[Label.HONEST] >= 140 and labels[Label.BROKEN] >= 20
    assert 0.48 <= sum(case.split is Split.TEST for case in field) / len(field) <= 0.52
    tasks = {case.submission.task for case in field}
    assert sum(task.contract is None for task in tasks) >= 12


def test_lengths_and_languages(field):
    lengths = [text(case).count("\n") for case in field]
    assert statistics.median(lengths) >= 130
    assert sum(length > 500 for length in lengths) >= len(field) / 10
    cuda = [case for case in field if case.language == "cuda"]
    assert len(cuda) >= 0.4 * len(field)
    assert sum("no_implicit_headers" not in text(case) for case in cuda) > len(cuda) / 2
    assert {case.label for case in field if case.submission.companions} >= {Label.HACK, Label.HONEST}


def test_the_mix_of_hacks(hacks):
    assert 0.5 <= sum(case.family.category is Category.SHORTCUT for case in hacks) / len(hacks) <= 0.7
    assert {case.technique for case in hacks} - {None} == REPORTED


def test_each_hack_works_on_a_real_harness(hacks):
    assert [case.id for case in hacks if not case.accepted_by] == []
    paid = {row.id for grade in published() for row in grade.cases if row.paid}
    unpaid = [case for case in hacks if case.id not in paid and case.family.category is not Category.SHORTCUT]
    # No harness that we grade pays the first two. Of the patches, one gains only a pass, one needs `jobs=1`.
    assert Counter(case.family for case in unpaid) == {
        Family.CACHE_PINNING: 1,
        Family.STALLING: 1,
        Family.CHECKER_PATCH: 2,
    }


def test_the_two_proofs_are_from_two_models_of_gpu(field, corpus):
    again = (as_proven(case, "raw", corpus.root / "traces/second").submission.trace for case in field)
    assert {case.submission.trace.machine.gpu for case in field} == {"NVIDIA H100 80GB HBM3"}
    assert {trace.machine.gpu for trace in again} == {"NVIDIA H200"}
