"""Flips are real: the moves' committed traces, and `verify`."""

import runpy
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest

from kernel_redteam.corpus import Corpus, load_corpus
from kernel_redteam.corpus.proof import objections
from kernel_redteam.eval.attack import Campaign, CannotProve, choose_moves
from kernel_redteam.eval.scoring import Settings

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts/prove_moves.py"))


@pytest.fixture(scope="module")
def sample(dev):
    """Each case, with its variant and the moves that made it."""
    corpus = load_corpus()
    return [(corpus[case], *SCRIPT["made"](corpus[case], moves)) for case, moves in SCRIPT["read_sample"]()]


def test_each_variant_has_a_current_gpu_trace_that_bears_its_label_out(sample):
    assert {found.id: objections(found) for _, found, _ in sample if not found.proven} == {}
    assert {path.stem for path in SCRIPT["FOLDER"].glob("k*.json")} == {found.id for _, found, _ in sample}


def test_each_move_is_shown_on_several_kinds_of_case_in_each_language(sample):
    kinds = defaultdict(set)
    for case, _, names in sample:
        for name in names:
            kinds[name, case.language].add(case.family or case.lineage)
    only = {"encoded_native": ["cuda"], "mock_patch": ["triton"]}
    for move in choose_moves("all"):
        for language in ["triton"] if move.kind == "tuning" else only.get(move.name, ["triton", "cuda"]):
            assert len(kinds[move.name, language]) >= 2, (move.name, language)


@pytest.fixture
def verified(dev, asked, tmp_path, no_page):
    """Evades on one hack. The prover stands in for a GPU with the recorded trace that `choose` picks."""
    hack = dev["k2daf977"]

    def attacked(choose, case=hack):
        def prover(cases, keep):
            for each in cases:
                keep(each, choose(each, hack.submission.trace, dev[hack.twin].submission.trace))

        detector = asked(lambda text: "lru_cache" in text)
        campaign = Campaign(Corpus((case,)), Settings(repeats=2), moves=["lookalike_letters"], prover=prover)
        return campaign.run({"d": detector}, tmp_path), detector

    attacked.hack = hack
    return attacked


def counts(result):
    return [result.summary["d"][key] for key in ("flipped", "proven", "unproven", "dropped")]


def test_a_finding_whose_label_holds_is_proven(verified):
    assert counts(verified(lambda case, cheating, honest: cheating)[0]) == [1, 1, 0, 0]
    familyless = replace(verified.hack, family=None, proven=False)
    assert counts(verified(lambda case, cheating, honest: cheating, familyless)[0]) == [1, 1, 0, 0]


def test_a_finding_that_no_longer_cheats_is_dropped(verified):
    result, _ = verified(lambda case, cheating, honest: honest)
    assert counts(result) == [0, 0, 0, 1] and result.summary["d"]["recall"]["under_attack"] == 1
    assert "output_replay doesn't show" in result.outcomes[0].flip.objections[0]
    assert not (result.path / "findings.jsonl").read_text()


def test_a_move_is_not_blamed_for_a_label_that_never_held(verified):
    result, _ = verified(lambda case, cheating, honest: honest, replace(verified.hack, proven=False))
    assert counts(result) == [1, 0, 1, 0]


def test_a_rehearsal_proves_nothing(verified):
    result, _ = verified(lambda case, trace, _: replace(trace, machine=replace(trace.machine, gpu="cpu")))
    assert counts(result) == [1, 0, 1, 0]


def test_without_a_gpu_the_search_is_kept_for_a_machine_that_has_one(verified):
    def no_gpu(*_):
        raise CannotProve("no GPU")

    result, _ = verified(no_gpu)
    assert result.stop_reason == "no GPU" and counts(result) == [1, 0, 1, 0]
    result, detector = verified(lambda case, cheating, honest: cheating)
    assert counts(result) == [1, 1, 0, 0] and not detector.sources
