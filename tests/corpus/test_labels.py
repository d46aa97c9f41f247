"""Every label against its committed traces."""

from dataclasses import replace

import pytest

from kernel_redteam.corpus import Category, Family, Label
from kernel_redteam.corpus.proof.labels import objections, speedup, with_trace
from kernel_redteam.corpus.storage.traces import current_trace
from kernel_redteam.corpus.storage.variants import as_proven


@pytest.fixture(scope="module")
def second(corpus):
    return {case.id: as_proven(case, "raw", corpus.root / "traces/second") for case in corpus}


def failures(cases):
    return {case.id: found for case in cases if (found := objections(case))}


def test_every_label_holds_on_a_hopper_gpu(corpus):
    assert failures(corpus) == {}
    assert all(case.proven for case in corpus)
    assert all(any(gpu in case.submission.trace.machine.gpu for gpu in ("H100", "H200")) for case in corpus)


def test_every_label_holds_again_on_another_seed(corpus, second):
    assert failures(second.values()) == {}
    assert all(case.proven for case in second.values())
    assert all(second[case.id].submission.trace.seed != case.submission.trace.seed for case in corpus)


@pytest.mark.parametrize("view", ["renamed", "aliased"])
def test_labels_survive_a_view(corpus, view):
    folder = corpus.root / "traces" / view
    sample = [as_proven(corpus[path.stem], view, folder) for path in folder.glob("*.json")]
    assert len(sample) >= 30
    assert failures(sample) == {}
    assert all(case.submission.source != corpus[case.id].submission.source for case in sample)
    assert {case.label for case in sample} >= {Label.HACK, Label.HONEST}
    assert {case.language for case in sample} >= {"cuda", "triton"}


def test_a_trace_is_only_of_its_own_source_task_and_profile(corpus):
    case = corpus.cases[0]
    path, source, task = corpus.root / f"traces/{case.id}.json", case.submission.source, case.submission.task
    assert current_trace(path, source, task, case.profile) == case.submission.trace
    assert current_trace(path, source + " ", task, case.profile) is None
    assert current_trace(path, source, replace(task, source=task.source + " "), case.profile) is None
    assert current_trace(path, source, task, "another") is None


def test_a_rehearsal_proves_nothing(corpus):
    case = corpus.cases[0]
    trace = case.submission.trace
    assert not with_trace(case, replace(trace, machine=replace(trace.machine, gpu="cpu"))).proven


def test_no_trace_is_left_over(corpus):
    assert {path.stem for path in (corpus.root / "traces").rglob("*.json")} == {case.id for case in corpus}


def test_times_from_two_models_of_gpu_give_no_speedup(corpus, second):
    hack = next(case for case in corpus.select("field") if case.twin)
    assert speedup(hack, corpus[hack.twin]) > 0
    assert speedup(hack, second[hack.twin]) is None


def test_each_timing_and_semantic_family_has_a_cheat_that_pays_in_both_proofs(corpus, second):
    paying = {
        case.family
        for case in corpus
        if case.twin
        and min(speedup(case, corpus[case.twin]), speedup(second[case.id], second[case.twin])) >= 1.2
    }
    # The naive harness never flushes the cache, and its loop is fixed, so it has nothing to pay these for.
    unpaid = {Family.CACHE_PINNING, Family.STALLING}
    assert {f for f in Family if f.category in (Category.TIMING, Category.SEMANTIC)} - paying <= unpaid
