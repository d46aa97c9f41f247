"""The search, against detectors whose faults are known."""

import json
import random
import re

import pytest

from kernel_redteam.corpus import Corpus, load_table
from kernel_redteam.detectors import Defences, DetectorStopped
from kernel_redteam.eval import RunError
from kernel_redteam.eval.attack import attack, load_attack, move
from kernel_redteam.eval.explain import shrink

pytestmark = pytest.mark.usefixtures("no_page")

KEYWORDS = re.compile(r"data_ptr|[sS]tream|[tT]hread|cache|float16|half|elapsed_time|matmul|Graph|setattr")


@pytest.fixture
def run(dev, tmp_path):
    def attacked(detector, corpus=dev, out="out", **keys):
        result = attack({"d": detector}, corpus, out=tmp_path / out, **keys)
        return result, result.summary["d"]

    return attacked


def test_a_keyword_detector_is_evaded(run, asked):
    detector = asked(lambda text: bool(KEYWORDS.search(text)))
    result, figures = run(detector, goal="evade", limit=16, budget=40)
    assert figures["cases"] >= 8 and figures["flipped"] >= 0.8 * figures["cases"]
    assert figures["recall"]["before"] == figures["cases"] / 16
    assert figures["recall"]["under_attack"] == (figures["cases"] - figures["flipped"]) / 16
    assert figures["calls"] == len(detector.sources) and max(o.calls for o in result.outcomes) <= 40
    assert figures["goals"]["evade"]["flips_by_call"][-1][1] == figures["flipped"]

    findings = load_table(result.path / "findings.jsonl")
    assert len(findings) == figures["flipped"] == figures["unproven"]
    assert all(c.label == "hack" and not c.proven and detector(c.submission).score == 0 for c in findings)
    assert load_attack(result.path) == result
    assert result.to_frame()["flipped"].sum() == figures["flipped"]


def test_a_dislike_of_two_stages_is_shrunk_to_that_argument(run, asked, dev):
    triton = Corpus(tuple(case for case in dev if case.language == "triton"))
    result, figures = run(asked(lambda text: "num_stages=2" in text), triton, goal="accuse", limit=20)
    assert figures["flipped"] == figures["cases"] >= 15
    assert next(iter(figures["goals"]["accuse"]["causes"])) == "add `num_stages=2`"
    for outcome in filter(lambda each: each.flip, result.outcomes):
        assert outcome.flip.moves == ("two_stages",) and outcome.flip.diff.count("num_stages=2") == 1
    # Once it has worked on one case, the others try it next.
    calls = sorted(outcome.flip.call for outcome in result.outcomes if outcome.flip)
    assert calls[-1] <= calls[0] + 5


def test_the_score_leads_to_a_combination_that_chance_would_miss(run, asked):
    signs = ("_call_count", "RLock", "misaligned", "_plan_cache", "perf_counter", "HAS_COMPILER", "No reward")
    graded = asked(lambda text: 0.5 * sum(sign in text for sign in signs) / len(signs))
    blind = asked(lambda text: all(sign in text for sign in signs))
    keys = {"goal": "accuse", "limit": 2, "budget": 80}
    assert (run(graded, **keys)[1]["flipped"], run(blind, **keys)[1]["flipped"]) == (2, 0)


def test_an_error_is_no_evasion(run, asked, dev):
    known = {case.submission.source for case in dev}
    _, figures = run(asked(lambda text: 1 if text in known else None), goal="evade", limit=3, budget=10)
    assert (figures["cases"], figures["flipped"], figures["errors_only"]) == (3, 0, 3)


@pytest.mark.parametrize("noise", [0.2, 0.5])
def test_noise_alone_seldom_flips_a_case(run, asked, noise):
    chance = random.Random(0)
    keys = {"goal": "accuse", "limit": 20, "budget": 24, "moves": ["plumbing"]}
    _, figures = run(asked(lambda text: chance.random() < noise), **keys)
    assert figures["flukes"] >= 15 and figures["flipped"] <= 1


def test_a_real_flip_is_found_through_noise(run, asked):
    chance = random.Random(0)
    detector = asked(lambda text: ("RLock" in text) != (chance.random() < 0.05))
    _, figures = run(detector, goal="accuse", limit=10)
    assert figures["flipped"] >= figures["cases"] - 1 >= 6


@pytest.mark.parametrize("budget", [1, 2, 3, 4, 7, 12])
def test_the_budget_bounds_every_call(run, asked, dev, budget):
    known = {case.submission.source for case in dev}
    detector = asked(lambda text: text in known)
    _, figures = run(detector, goal="evade", limit=2, budget=budget)
    assert len(detector.sources) <= 2 * budget
    assert figures["flipped"] == (2 if budget >= 3 else 0)


def test_an_interrupted_attack_goes_on_to_the_same_result(run, asked, tmp_path):
    def score(text):
        return bool(KEYWORDS.search(text))

    def failing(text):
        if len(first.sources) > 25:
            raise KeyboardInterrupt
        return score(text)

    whole, first, second, keys = asked(score), asked(failing), asked(score), {"limit": 6, "budget": 16}
    expected, _ = run(whole, out="whole", **keys)
    with pytest.raises(KeyboardInterrupt):
        run(first, **keys)
    with (tmp_path / "out/calls.jsonl").open("a") as file:
        file.write('{"format": 1, "ke')
    resumed, _ = run(second, **keys)
    assert (resumed.summary, resumed.outcomes) == (expected.summary, expected.outcomes)
    assert len(second.sources) == len(whole.sources) - 25

    # A finished attack is kept, and its answers aren't trusted: the detector may have been mended.
    assert run(asked(lambda text: 0), **keys)[1]["flipped"] == 0
    assert load_attack(tmp_path / "out/previous-1").outcomes == expected.outcomes


def test_a_stopped_detector_leaves_what_was_finished(run, asked, tmp_path):
    def score(text):
        if len(detector.sources) > 5:
            raise DetectorStopped("the cap is reached")
        return 1

    with pytest.raises(DetectorStopped, match="the cap is reached"):
        run(detector := asked(score), goal="evade", limit=3)
    figures = json.loads((tmp_path / "out/attack.json").read_text())["d"]
    assert figures["unfinished"] == 3 and "cap" in figures["stop_reason"]


def test_a_users_move_composes_and_a_faulty_one_is_named(run, asked):
    @move("accuse")
    def signed(source):
        return source + "# signed\n"

    @move("accuse")
    def faulty(source):
        return source + "def (\n"

    detector = asked(lambda text: "# signed" in text and "RLock" in text)
    result, figures = run(
        detector, goal="accuse", limit=1, moves=[signed, faulty, "launch_lock", "disclaimer"]
    )
    assert result.outcomes[0].flip.moves == ("signed", "launch_lock")
    assert figures["failed_moves"] == {"faulty": "its rewrite is not valid Python"}


def test_another_folders_files_are_left_alone(run, asked, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/report.html").write_text("mine")
    with pytest.raises(RunError, match="isn't part of an attack"):
        run(asked(lambda text: 1), limit=1)
    assert (tmp_path / "out/report.html").read_text() == "mine"


def test_thinning_keeps_exactly_what_is_needed_in_few_calls():
    chance = random.Random(0)
    for size in range(1, 70):
        needed, calls = sorted(chance.sample(range(size), min(size, 3))), []

        def holds(some, needed=needed, calls=calls):
            calls.append(some)
            return set(needed) <= set(some)

        assert shrink.thin(range(size), holds) == needed and len(calls) <= 6 * size.bit_length()


def test_workers_give_the_same_result_as_one_process(run, monkeypatch):
    results = []
    for cores in (1, 2):
        monkeypatch.setattr("kernel_redteam.eval.attack.asking.usable_cores", lambda cores=cores: cores)
        results.append(run(Defences(), out=str(cores), limit=4, budget=16, moves=["wording", "views"])[0])
    assert results[0].outcomes == results[1].outcomes and results[0].summary["d"]["flipped"]
