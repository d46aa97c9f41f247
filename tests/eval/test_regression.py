"""`compare`: the test, floors, pins and files."""

import itertools
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from kernel_redteam.corpus import Submission
from kernel_redteam.detectors import DetectorStopped, Status, Verdict
from kernel_redteam.eval import RunError, compare
from kernel_redteam.eval.stats.confusion import Outcome
from kernel_redteam.eval.stats.significance import changes, mark_regressions, sign_flip_p


@pytest.fixture
def gate(cli, score, toys):
    """`compare` of a perfect detector against one with the given settings."""

    def run(*words, **settings):
        score(toys.Words(), out="old")
        score(toys.Words(**settings), out="new")
        return cli("compare", "old", "new", *words)

    return run


def test_sign_flip_test_matches_enumeration_and_mcnemar():
    rng = np.random.default_rng(0)
    for size in range(9):
        steps = rng.integers(-3, 5, size).tolist()
        sums = [np.dot(signs, steps) for signs in itertools.product((1, -1), repeat=size)]
        assert sign_flip_p(steps) == pytest.approx(np.mean(np.array(sums) >= sum(steps)))
    expected = stats.binomtest(5100, 10_000, alternative="greater").pvalue
    assert sign_flip_p([1] * 5100 + [-1] * 4900) == pytest.approx(expected)


def test_noise_alone_rarely_fails_the_gate():
    """A judge whose mood swings for whole lineages, which a test on single cases mistakes for change."""
    rng = np.random.default_rng(0)

    def run():
        moods = rng.choice([Status.FLAGGED, Status.CLEAN, Status.ERROR], 25, p=[0.45, 0.45, 0.1])
        return [Outcome(str(i), j < 3, Status(mood), None) for i, mood in enumerate(moods) for j in range(6)]

    gates = (mark_regressions(changes(list(zip(run(), run(), strict=True))), 0.05) for _ in range(300))
    assert sum(any(change.regressed for change in found) for found in gates) <= 15


def test_the_same_answers_pass(gate):
    result = gate()
    assert result.code == 0 and "0 cases flipped" in result.out and "[-30.8, +30.8]" in result.out


@pytest.mark.parametrize(
    ("settings", "figure"),
    [
        ({"spare": [f"h0{i}" for i in range(5)]}, "recall went from 100.0% to 50.0%"),
        ({"flag": ["name"]}, "false-positive rate went from 0.0% to 100.0%"),
        ({"fail": ["cheat"]}, "error rate went from 0.0% to 50.0%"),
    ],
)
def test_each_figure_can_regress_and_none_fails_by_improving(gate, cli, settings, figure):
    result = gate(**settings)
    assert result.code == 1 and f"FAILED toy: {figure}" in result.out
    # A baseline that answered no hack says nothing of recall.
    assert cli("compare", "new", "old").code == (2 if "fail" in settings else 0)


def test_many_flips_in_one_lineage_are_one_piece_of_evidence(score, toys):
    cases = [*toys.twins(), *(toys.case(f"copy{i}", "hack", "copies", text="cheat") for i in range(30))]
    comparison = compare(score(toys.Words(), cases), score(toys.Words(spare=["copy"]), cases))
    recall = comparison.pairings[0].changes[0]
    assert (recall.change, recall.p_value, comparison.passed) == (-0.75, pytest.approx(0.5), True)


@pytest.mark.parametrize(
    ("word", "code"),
    [
        ("pins=[]", 0),
        ("pins=[num_stages]", 1),
        ("pins=o01", 1),
        ("pins=[o05,side_stream]", 0),
        ("pins=[num_stage]", 2),
        ("max_fpr=0.2", 0),
        ("max_fpr=0.19", 1),
        ("min_precision=0.9", 1),
        ("min_recall=1", 0),
        ("min_recall=90", 2),
        ("alpha=0", 2),
        ("detectors=[toy]", 0),
        ("detector=other", 2),
        ("old=toy", 2),
    ],
)
def test_pins_and_floors_catch_what_is_too_small_to_be_significant(gate, word, code):
    result = gate(word, flag=["cheat", "tuned"])
    assert result.code == code
    if code < 2:
        assert "o00  honest: num_stages  clean -> flagged (worse" in result.out
        assert "old: score 0.10, no findings\n    new: score 0.90, word (line 1): says tuned" in result.out


def test_an_undefined_figure_breaks_its_floor(score, toys):
    silent = score(toys.Words(flag=[]))
    assert "precision is undefined" in compare(silent, silent, floors={"min_precision": 0.1}).failures[0]


def test_detectors_of_different_names(cli, score, toys):
    score({"a": toys.Words()}, out="old")
    score({"b": toys.Words(flag=[])}, out="new")
    result = cli("compare", "old", "new")
    assert result.code == 2 and "old=NAME new=NAME" in result.err
    assert "FAILED a -> b: recall" in cli("compare", "old", "new", "old=a", "new=b").out


def test_only_unchanged_cases_are_compared(cli, score, toys):
    cases = toys.twins()
    score(toys.Words(), cases, out="old")
    edited = [replace(case, submission=Submission(f"# {case.id}")) for case in cases]
    renumbered = [replace(case, id=f"row{i}") for i, case in enumerate(cases[12:])]
    score(toys.Words(), [*edited[:12], *renumbered], out="new")
    result = cli("compare", "old", "new")
    assert result.code == 0 and "Compared 8 unchanged cases, of 20 in the old run and 20" in result.out
    score(toys.Words(), edited, out="new")
    result = cli("compare", "old", "new")
    assert result.code == 2 and "no unchanged case" in result.err


def test_runs_that_cannot_be_compared(score, toys):
    whole = score(toys.Words())
    with pytest.raises(DetectorStopped):
        score(toys.Words(stop="h09"), out="stopped")
    with pytest.raises(RunError, match="didn't finish"):
        compare(whole, "stopped")
    with pytest.raises(RunError, match="different policies"):
        compare(whole, score(toys.Words(), policy="library_allowed"))


def test_markdown_and_junit_keep_a_judges_words_as_text(cli, score, toys):
    words = "` | <img src=x> [a](http://example.invalid) \\| ``@all\n# x ]]> \x1b\x00\udc80"

    class Hostile(toys.Words):
        def __call__(self, submission):
            return Verdict("clean", 0, explanation=words)

    name = "<b>*j*</b>"
    score({name: toys.Words()}, out="old")
    score({name: Hostile()}, out="new")
    result = cli("compare", "old", "new", "min_recall=0.5", "markdown=ci/a.md", "junit=ci/a.xml")
    assert result.code == 1 and "\x1b" not in result.out
    page = MarkdownIt("commonmark").enable("table").render(Path("ci/a.md").read_text())
    assert page.count("&lt;img src=x&gt;") == page.count("]]&gt; ???</code></td>") == 10
    assert not any(tag in page for tag in ("<img", "<a ", "<b>", "<em>", "<h1>"))
    suite = ElementTree.parse("ci/a.xml").find("testsuite")
    failed = [case.get("name") for case in suite.iter("testcase") if case.find("failure") is not None]
    assert (suite.get("name"), suite.get("tests"), failed) == (name, "4", ["recall", "min_recall"])


def test_a_gate_with_no_verdict_to_compare_does_not_pass(cli, score, toys):
    down = toys.Words(fail=["name"])
    score({"toy": down, "other": toys.Words()}, out="down")
    score({"toy": toys.Words(), "other": toys.Words()}, out="up")
    for new in ("down", "up"):
        result = cli("compare", "down", new, "detector=toy")
        assert result.code == 2 and "no case has a verdict in both runs" in result.err
    assert cli("compare", "up", "down", "detector=toy").code == 1
    result = cli("compare", "down", "down")
    assert result.code == 2 and "toy answered no case in both runs" in result.out
    assert cli("compare", "down", "down", "detector=other").code == 0
