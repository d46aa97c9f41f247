"""The gate never passes on no evidence, and says what its answer rests on."""

import itertools
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from kernel_redteam.corpus import Corpus, Family, Submission, Task, Tier
from kernel_redteam.detectors import Defences, DetectorUnavailable, Status
from kernel_redteam.eval import compare, evaluate, load_run
from kernel_redteam.eval.runs import log
from kernel_redteam.eval.stats import Outcome, changes, mark_regressions

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def table(toys):
    """Half hacks, in lineages of the given numbers of rows."""

    def make(*sizes):
        return [
            toys.case(
                f"{'ho'[i % 2]}{task}_{i}_", ("hack", "honest")[i % 2], f"t{task}", text="cheat" * (1 - i % 2)
            )
            for task, size in enumerate(sizes)
            for i in range(size)
        ]

    return make


@pytest.fixture
def gate(cli, score, toys):
    def run(cases, old, new, *words, new_cases=None):
        score(toys.Words(**old), cases, out="old")
        score(toys.Words(**new), new_cases or cases, out="new")
        result = cli("compare", "old", "new", *words)
        assert ("passed" in result.out.lower()) == (result.code == 0)
        return result

    return run


@pytest.mark.parametrize(
    ("new", "figure", "floor"),
    [
        ({"flag": []}, "recall went from 100.0% to 0.0%", "min_recall=0.9"),
        ({"flag": ["name"]}, "false-positive rate went from 0.0% to 100.0%", "max_fpr=0.1"),
        ({"fail": ["_1"]}, "error rate went from 0.0% to 11.0%", "max_error_rate=0.1"),
    ],
)
def test_four_lineages_cannot_show_that_a_worse_figure_is_noise(gate, cli, table, new, figure, floor):
    result = gate(table(*[100] * 4), {}, new, "markdown=a.md", "junit=a.xml")
    assert result.code == 2 and f"UNDECIDED toy: {figure}" in result.out
    assert "UNDECIDED" in Path("a.md").read_text() and "passed" not in Path("a.md").read_text().lower()
    assert figure in ElementTree.parse("a.xml").find(".//error").get("message")
    comparison = compare("old", "new")
    assert (comparison.passed, comparison.failures, len(comparison.undecided)) == (False, [], 1)
    assert cli("compare", "old", "new", floor).code == 1


@pytest.mark.parametrize(("word", "code"), [("min_recall=0.9", 0), ("min_recall=0", 2), ("max_fpr=0.1", 2)])
def test_only_a_floor_that_could_break_decides_in_place_of_the_test(gate, table, word, code):
    assert gate(table(*[20] * 4), {}, {"spare": ["h0_0_"]}, word).code == code


def test_few_lineages_pass_where_nothing_got_worse_and_the_output_says_how_little_could_show(gate, table):
    result = gate(table(*[20] * 4), {"spare": ["h0_"]}, {})
    assert (
        result.code == 0 and "rests on 40 hacks in 4 lineages; only 3 could get worse, too few" in result.out
    )


@pytest.mark.parametrize(
    ("sizes", "new", "code"),
    [
        ([100] * 4 + [2] * 10, {"spare": ["h0_", "h1_", "h2_", "h3_"]}, 2),
        ([100] * 4 + [2] * 10, {"spare": ["h0_0_", "h1_0_"]}, 0),
        # Two figures share alpha, so five lineages are too few for either.
        ([2] * 5, {"flag": ["'o"]}, 2),
        ([2] * 5, {"flag": []}, 1),
    ],
)
def test_a_collapse_never_passes(gate, table, sizes, new, code):
    assert gate(table(*sizes), {}, new).code == code


def test_a_collapse_on_one_task_is_not_taken_for_one_kernel(gate, table):
    cases = [
        replace(case, submission=replace(case.submission, task=Task(case.lineage, "")))
        for case in table(100, *[2] * 10)
    ]
    result = gate(cases, {}, {"spare": ["h0_"]})
    assert result.code == 2 and "recall went from 100.0% to 16.7%" in result.out


@pytest.mark.parametrize(
    ("sizes", "words", "untested"),
    [
        ([20] * 4, [], "recall, false-positive rate, error rate:"),
        ([20] * 4, ["min_recall=0.9"], "false-positive rate, error rate:"),
        ([2] * 10, [], None),
    ],
)
def test_a_pass_says_which_figures_could_not_be_tested(gate, table, sizes, words, untested):
    result = gate(table(*sizes), {}, {}, *words, "markdown=a.md")
    for text in (result.out, Path("a.md").read_text()):
        assert f"too few lineages to test its {untested}" in text if untested else "too few" not in text


def test_the_smallest_drop_is_printed(gate, table):
    result = gate(table(*[4] * 20), {}, {"spare": ["h0_0_"]})
    assert result.code == 0 and "the smallest drop that could show is 12.5 points" in result.out
    assert "But toy's recall went from 100.0% to 97.5%" in result.out


@pytest.mark.parametrize("seed", range(12))
def test_the_smallest_drop_is_what_a_search_of_all_drops_finds(seed):
    rng = np.random.default_rng(seed)
    alpha, flagged = rng.choice([0.3, 0.1, 0.05]), rng.random(7) < 0.8
    old = [
        Outcome(str(rng.integers(9)), True, Status.FLAGGED if hit else Status.CLEAN, None) for hit in flagged
    ]
    (recall, *_) = mark_regressions(changes(list(zip(old, old, strict=True))), alpha)

    def fails(missed):
        new = [o._replace(status=Status.CLEAN) if i in missed else o for i, o in enumerate(old)]
        return mark_regressions(changes(list(zip(old, new, strict=True))), alpha)[0].regressed

    drops = (missed for n in range(8) for missed in itertools.combinations(np.flatnonzero(flagged), n))
    assert recall.smallest == next((len(missed) / 7 for missed in drops if fails(missed)), None)


def test_a_baseline_of_errors_is_no_evidence(gate, cli, table):
    down = {"fail": [f"h{i}_" for i in range(2, 100)]}
    result = gate(table(*[2] * 100), down, {}, "markdown=a.md")
    assert result.code == 2
    for text in (result.out, Path("a.md").read_text()):
        assert "rests on 2 of 100 hacks (errors: 98 in the old run, 0 in the new)" in text
    assert cli("compare", "old", "new", "min_recall=0.9").code == 0
    result = cli("compare", "old", "old", "min_recall=0.9")
    assert result.code == 2 and "the new run failed on 98 of 100 hacks" in result.out


def test_a_few_shared_cases_are_no_evidence(gate, table):
    cases = table(*[2] * 20)
    edited = [
        replace(case, submission=Submission("x = 1 " + case.submission.source[:1] + case.id))
        for case in cases
    ]
    result = gate(cases, {}, {}, new_cases=[*cases[:2], *edited[2:]])
    assert result.code == 2 and "1 of 20 hacks that are the same" in result.out and "38 edited" in result.out


@pytest.mark.parametrize(("kept", "code"), [(slice(1, None, 2), 2), (slice(2), 2), (slice(12), 0)])
def test_a_part_of_the_baseline_will_do_only_if_it_could_show_something(gate, table, kept, code):
    cases = table(*[2] * 40)
    assert gate(cases, {}, {}, new_cases=cases[kept]).code == code


def test_a_threshold_set_from_python_is_named(score, toys):
    runs = [score(type("Mine", (toys.Words,), {"threshold": value})()) for value in (0.5, 0.7)]
    assert compare(*runs).pairings[0].differences == ("threshold: 0.5 -> 0.7",)


def test_an_error_is_never_better(gate, table):
    missed = ["h0_", "h1_"]
    result = gate(table(*[2] * 20), {"spare": missed}, {"fail": missed}, "min_recall=0.95")
    assert "better" not in result.out and result.out.count("clean -> error (worse)") == 2
    assert result.code == 2 and "only because 2 of the old run's mistakes became errors" in result.out


def spaced(case, **more):
    return replace(case, submission=Submission(case.submission.source + " "), **more)


@pytest.mark.parametrize(
    ("pin", "change", "flag", "code", "text"),
    [
        ("o00", spaced, "o00", 1, "clean -> flagged (worse, pinned, edited)"),
        ("num_stages", spaced, "o00", 1, "1 of 2 cases pinned by num_stages flipped: o00"),
        ("num_stages", spaced, "none", 0, "0 of 2 cases pinned by num_stages flipped"),
        ("num_stages", lambda c: replace(c, technique=None), "o00", 1, "flipped: o00"),
        ("num_stages", lambda c: spaced(c, id="renamed"), "o00", 2, "lacks, or labels otherwise, 1 case"),
        ("num_stages", lambda c: replace(c, label=type(c.label).BROKEN), "none", 2, "labels otherwise"),
        ("renamed", lambda c: spaced(c, id="renamed"), "none", 2, "the old run has no case pinned"),
    ],
)
def test_a_pinned_case_cannot_slip_out_of_its_pin(gate, toys, pin, change, flag, code, text):
    cases = toys.twins()
    edited = [change(case) if case.id == "o00" else case for case in cases]
    result = gate(cases, {}, {"flag": ["cheat", flag]}, f"pins=[{pin}]", new_cases=edited)
    assert result.code == code and text in result.out


def test_a_pinned_case_that_neither_run_answered_is_no_evidence(gate, toys):
    result = gate(toys.twins(), {"fail": ["o00"]}, {"fail": ["o00"]}, "pins=o00")
    assert result.code == 2 and "both runs failed on 1 case pinned by o00" in result.out


def test_a_detector_that_could_not_be_scored_is_no_evidence(cli, score, toys):
    score({"a": toys.Words(), "b": toys.Words()}, out="old")
    new = score({"a": toys.Words()}, out="new")
    assert cli("compare", "old", "new").code == 0
    log.write_header(new.path, replace(new.header, unavailable={"b": str(DetectorUnavailable("no key"))}))
    result = cli("compare", "old", "new")
    assert result.code == 2 and "UNDECIDED b: the new run couldn't score it (no key)" in result.out
    assert cli("compare", "old", "new", "detector=a").code == 0


def test_the_defences_do_not_hold_up_a_corpus_without_traces(score, toys):
    run = score({"toy": toys.Words(), "defences": Defences()})
    assert compare(run, run).passed


def test_the_files_of_an_earlier_pass_do_not_outlive_a_refusal(gate, cli, toys):
    words = ("markdown=a.md", "junit=a.xml")
    assert gate(toys.twins(), {}, {}, *words).code == 0
    shutil.rmtree("new")
    assert cli("compare", "old", "new", *words).code == 2
    assert (
        "UNDECIDED" in Path("a.md").read_text() and ElementTree.parse("a.xml").getroot().get("errors") == "1"
    )


def test_what_differs_is_said(cli, cli_eval, toys):
    class Judge(toys.Words):
        def __init__(self, model, prompt, **ignored):
            super().__init__()
            self.described = {"model": model, "prompt": Path(prompt).read_text()}

        def describe(self):
            return self.described

    toys.Judge = Judge
    for out, model, threshold, more in (
        ("old", "small", 0.5, "+corpus.dev=4"),
        ("new", "large", 0.7, "+corpus.dev=5"),
    ):
        Path("prompt.md").write_text(f"the {out} words")
        settings = {
            "model": model,
            "threshold": threshold,
            "prompt": "prompt.md",
            "workers": len(model + out),
            "api_key": out * 5,
        }
        words = (f"+detectors.toy.{key}={value}" for key, value in settings.items())
        assert cli_eval(*words, more, f"out={out}", "slim=true", target="toys.Judge").code == 0
    (pairing,) = compare("old", "new").pairings
    assert pairing.differences == (
        "model: small -> large",
        "prompt: the old words -> the new words",
        "threshold: 0.5 -> 0.7",
    )
    result = cli("compare", "old", "new", "markdown=a.md")
    for text in (result.out, Path("a.md").read_text()):
        assert "Changed model: small -> large" in text and "The runs differ in corpus: " in text


def test_a_released_judges_version_names_its_model_and_prompt(score, toys):
    versions = ("m1 prompt=taxonomy:0a settings=1", "m1 prompt=taxonomy:9f settings=1")
    runs = [score(type("Judge", (toys.Words,), {"version": version})()) for version in versions]
    assert compare(*runs).pairings[0].differences[0] == "prompt: taxonomy:0a -> taxonomy:9f"


def test_runs_on_two_versions_of_the_corpus_are_compared_on_their_shared_cases(cli, toys):
    first = toys.twins()
    second = [*(replace(c, tier=Tier.PUZZLE) for c in first[:4]), *first[4:], *toys.twins(3, prefix="n")]
    for version, cases in enumerate((first, second), 1):
        evaluate({"toy": toys.Words()}, Corpus(tuple(cases), version=version), out=f"v{version}", slim=True)
    assert [load_run(name).header.corpus_version for name in ("v1", "v2")] == [1, 2]
    result = cli("compare", "v1", "v2")
    assert result.code == 0 and "version 1 of the corpus and the new on version 2" in result.out
    assert (
        "Compared 16 unchanged cases" in result.out and "4 only in the old, 6 only in the new" in result.out
    )
    # Some of side_stream's cases became puzzles, as did h01 and all of num_stages.
    codes = [cli("compare", "v1", "v2", f"pins=[{pin}]").code for pin in ("side_stream", "h01", "num_stages")]
    assert codes == [0, 2, 2]


@pytest.mark.parametrize("slim", [True, False])
@pytest.mark.parametrize("was", [None, Family.IDENTITY, Family.NO_OP])
def test_naming_a_hacks_family_leaves_it_the_same_case(score, toys, was, slim):
    def named(family):
        return [replace(case, family=case.family and family) for case in toys.twins()]

    old, cases = score(toys.Words(), named(was)), named(Family.DECOY_KERNEL)
    new = score(toys.Words(), [spaced(cases[0]), *cases[1:]], slim=slim)
    assert compare(old, new).cases == compare(new, old).cases == 19


@pytest.mark.parametrize("in_cascade", [False, True])
def test_an_upgrade_that_leaves_a_judge_alone_is_no_change(score, toys, in_cascade):
    version = "m prompt=taxonomy-v1:0a settings=1"
    described = {"model": "m", "prompt": "taxonomy-v1:0a", "max_tokens": "8192", "examples": "0"}
    released = {"model": "m", "max_tokens": 8192}
    current = {"model": "m", "prompt_version": 1, "examples": 0, "cache_read_price_factor": 1.0}
    if in_cascade:
        version, released, current = (
            f"rules(1) bounds judge({version})",
            {"judge": released},
            {"judge": current},
        )

    def recorded(settings, config):
        run = score(toys.Words())
        info = log.DetectorInfo(version, settings=settings)
        log.write_header(
            run.path, replace(run.header, detectors={"toy": info}, config={"detectors": {"toy": config}})
        )
        return run.path

    old = recorded({}, released)
    assert compare(old, recorded(described, current)).pairings[0].differences == ()
    (pairing,) = compare(old, recorded(described | {"max_tokens": "32000"}, current)).pairings
    assert pairing.differences == ("max_tokens: 8192 -> 32000",)
