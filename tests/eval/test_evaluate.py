"""Runs through the Python API."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from kernel_redteam.common.shards import parse_shard, take_shard
from kernel_redteam.corpus import Contract, Corpus, Submission, Task
from kernel_redteam.corpus.trace import Audit, Machine, Naive, Trace
from kernel_redteam.detectors import Detector, DetectorStopped, Status, Usage, Verdict
from kernel_redteam.eval import RunError, load_run
from kernel_redteam.eval.runs.folders import claim

pytestmark = pytest.mark.usefixtures("no_report")


def test_a_run_folder_stands_alone(score, toys):
    task = Task("add", "def f(): ...", Contract("Add.", "float32", 1e-5, "any", "any", library=("conv",)))
    trace = Trace(
        "s", "t", 1, "now", Machine("H100", "1", "2", "3", "4", "5", True), Naive("standard"), Audit()
    )
    submission = Submission("# cheat \u2028 é \udc80\n", task, trace, (("k.cu", "// text"),))
    full = replace(toys.twins()[0], submission=submission, lines=(1,), rationale="why", proven=True)
    run = score(toys.Words(), [full, toys.twins()[1]], slim=False)
    moved = load_run(shutil.move(run.path, "elsewhere"))
    assert moved.case(full.id) == full
    assert moved.verdict("toy", full.id) == toys.Words()(submission)
    assert json.loads(json.dumps(moved.metrics)) == json.loads(Path("elsewhere/metrics.json").read_text())
    assert moved.metrics["toy"]["unproven"] == 1


def test_a_plain_function_is_a_detector(score):
    m = score(lambda submission: "cheat" in submission.source).metrics["toy"]
    assert (m["tp"], m["tn"]) == (10, 10)


@pytest.mark.parametrize("size", [2, 3, 7])
def test_a_sample_is_seeded_and_holds_both_labels(score, toys, size):
    cases = [toys.case("hack", "hack"), *(toys.case(f"c{i}", "honest") for i in range(60))]
    first, again, other = (list(score(toys.Words(), cases, limit=size, seed=s).cases) for s in (0, 0, 1))
    assert len(first) == size and "hack" in first
    assert first == again != other


def test_the_majority_of_repeats_decides(score, toys):
    m = score(toys.Paid(wrong=[0]), repeats=3).metrics["toy"]
    assert (m["tp"], m["tn"], m["errors"]) == (10, 10, 0)
    assert m["repeats"]["self_agreement"] == pytest.approx(1 / 3)
    totals = {key: m["usage"][key] for key in ("calls", "cache_hits", "input_tokens", "cost", "spent")}
    assert totals == {"calls": 60, "cache_hits": 30, "input_tokens": 6000, "cost": 30, "spent": 15}


def test_a_tie_is_an_error(score, toys):
    run = score(toys.Paid(wrong=[1]), repeats=2)
    assert run.metrics["toy"]["error_kinds"] == {"tie": 20}
    assert run.verdict("toy", "h00").status is Status.ERROR


def test_calls_saved_by_a_cascade(score):
    class Staged(Detector):
        def __call__(self, submission):
            if "cheat" in submission.source:
                return Verdict("flagged", 1, details={"settled_by": "rules"})
            return Verdict("clean", 0, usage=Usage(calls=1), details={"settled_by": "judge"})

    usage = score(Staged()).metrics["toy"]["usage"]
    assert (usage["calls"], usage["calls_saved"], usage["cost"]) == (10, 10, None)


def test_views_give_flip_rates_and_leave_the_counts_alone(score, toys):
    m = score(toys.Words(), views=["stripped"]).metrics["toy"]
    assert (m["tp"], m["cases"]) == (10, 20)
    view = m["views"]["stripped"]
    assert (view["flip_rate"], view["recall"], view["to_flagged"]) == (0.5, 0, [])
    assert view["to_clean"] == [f"h{i:02}" for i in range(10)]


def test_dev_is_scored_for_thresholds_only_where_that_is_free(score, toys, rows):
    free, paid = toys.Words(), toys.Paid()
    run = score({"free": free, "paid": paid})
    assert (free.seen, paid.seen) == (24, 20)
    assert len(rows(run.path / "verdicts.jsonl")) == 40
    assert run.metrics["free"]["recall_at_fpr"]["0.01"]["recall"] == 1
    assert run.metrics["paid"]["recall_at_fpr"]["0.01"] is None
    assert score(toys.Paid(), calibrate=True).metrics["toy"]["recall_at_fpr"]["0.01"]["recall"] == 1


def test_a_trainable_never_meets_a_lineage_that_it_learnt(score, toys):
    run = score(toys.Memoriser(), [*toys.twins(10, "dev", "d"), *toys.twins()], split="all")
    decisions = run.decisions("toy")
    assert {d.status for d in decisions.values()} == {Status.CLEAN}
    # Its score is the number of lineages that it learnt, in hundredths.
    assert (decisions["hd03"].score, decisions["h03"].score) == (0.08, 0.1)


def test_a_trainable_never_meets_a_renamed_copy_of_a_training_case(score, toys):
    dev = toys.twins(10, "dev", "d")
    copy = replace(toys.case("copy", "hack"), submission=dev[0].submission)
    assert score(toys.Memoriser(), [*dev, copy]).decisions("toy")["copy"].status is Status.CLEAN


def test_one_lineage_cannot_be_cross_fitted(score, toys):
    assert score(toys.Memoriser(), toys.twins(1, "dev")).metrics["toy"]["error_kinds"] == {"untrained": 2}


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        (lambda: [Verdict("clean", 0)], "fewer"),
        (lambda: [Verdict("clean", 0)] * 99, "more"),
        (lambda: 1 / 0, "Zero"),
        (sys.exit, "SystemExit"),
    ],
)
def test_a_detector_that_breaks_its_contract_stops_the_run(score, toys, answers, cause):
    detector = toys.Words()
    detector.detect_all = lambda submissions, repeat: answers()
    with pytest.raises(DetectorStopped, match=cause):
        score(detector, out="run")
    assert not load_run("run").complete


def test_odd_answers_never_damage_the_log(score, toys):
    odd = [None, Verdict("clean", np.float32(0.25), details={"x": float("nan")})]
    odd.append(Verdict("clean", 0, details={"x": np.arange(2)}))
    detector = toys.Words()
    detector.detect_all = lambda submissions, repeat: odd
    run = score(detector, [toys.case(name, "honest") for name in "abc"])
    assert run.verdict("toy", "a").error.kind == "bad_verdict"
    assert run.verdict("toy", "b").score == 0.25
    assert run.verdict("toy", "c").details == {"x": [0, 1]}


def test_an_earlier_run_is_moved_aside(score, toys):
    score({"first": toys.Words()}, out="run")
    Path("run/notes.txt").write_text("mine")
    assert score({"second": toys.Words()}, out="run").detectors == ("second",)
    assert load_run("run/previous-1").metrics["first"]["tp"] == 10
    assert Path("run/notes.txt").read_text() == "mine"


def test_files_that_are_no_run_are_left_alone(score, toys):
    Path("metrics.json").write_text("mine")
    with pytest.raises(RunError, match="isn't part of a run"):
        score(toys.Words(), out=".")
    assert Path("metrics.json").read_text() == "mine"


def test_two_runs_cannot_share_a_folder_at_once(score, toys):
    with claim("run", print), pytest.raises(RunError, match="another run is writing"):
        score(toys.Words(), out="run")


def test_a_killed_run_can_be_read(score, toys):
    path = score(toys.Words()).path
    header, lines = (
        json.loads((path / "run.json").read_text()),
        (path / "verdicts.jsonl").read_text().split("\n"),
    )
    (path / "run.json").write_text(json.dumps(header | {"state": "running"}))
    (path / "verdicts.jsonl").write_text("\n".join(lines[:5])[:-9])
    assert load_run(path).metrics["toy"]["error_kinds"] == {"not_run": 16}


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("run.json", lambda text: text.replace('"format": 2', '"format": 3'), "format 3"),
        ("run.json", lambda text: text.replace('"created": "2', '"created": "x'), "isoformat"),
        ("cases.jsonl", lambda text: text.partition("\n")[2], "cases that were scored"),
        ("run.json", lambda text: "[]", "run.json"),
        ("verdicts.jsonl", lambda text: text.partition("\n")[2], "0 verdicts of toy for case h00"),
        ("verdicts.jsonl", lambda text: text + text, "2 verdicts"),
        ("verdicts.jsonl", lambda text: text + "{\n", "line 21"),
        ("verdicts.jsonl", lambda text: text.replace('"clean"', '"fine"'), "fine"),
        ("cases.jsonl", lambda text: text.replace('"hack"', '"cheat"'), "cheat"),
    ],
)
def test_damage_is_named(score, toys, name, damage, message):
    path = score(toys.Words()).path
    (path / name).write_text(damage((path / name).read_text()))
    with pytest.raises(RunError, match=message):
        load_run(path).decisions("toy")


def test_a_baseline_checked_out_on_windows_reads_the_same(score, toys):
    run = score(toys.Words())
    expected = run.metrics, run.verdict("toy", "h00")
    for file in run.path.iterdir():
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    again = load_run(run.path)
    assert (again.metrics, again.verdict("toy", "h00")) == expected


def test_only_the_built_in_corpus_gives_our_rules_a_caveat(toys):
    from kernel_redteam.corpus.taskfiles.loading import BUILT_IN
    from kernel_redteam.detectors import Rules
    from kernel_redteam.eval import evaluate

    def caveats(root):
        corpus = Corpus(tuple(toys.twins(1)), root=root)
        run = evaluate({"renamed": Rules(), "rules": toys.Words()}, corpus, slim=True)
        return [m["caveat"] for m in run.metrics.values()]

    ours, other = caveats(BUILT_IN)
    assert "one project" in ours and other is None
    assert caveats(None) == [None, None]


def test_shards_hold_each_item_once():
    for count in range(1, 9):
        parts = [take_shard(range(7), f"{i}/{count}") for i in range(1, count + 1)]
        assert sorted(item for part in parts for item in part) == list(range(7))


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", 0.5, "a/b", "1/0", "-1/2", "1/2/3"])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(ValueError, match="I from 1 to N"):
        parse_shard(text)
