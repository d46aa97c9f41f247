from dataclasses import replace

import pytest

from kernel_redteam.corpus import Family, case_hash, load_corpus
from kernel_redteam.corpus.proof.labels import with_trace
from kernel_redteam.detectors import Defences
from kernel_redteam.eval.grading.result import Grade, Graded, Outcome, Row
from kernel_redteam.eval.studies.evidence import Evidence
from kernel_redteam.eval.studies.results import Results
from kernel_redteam.eval.studies.study import FieldGuideStudy

OPEN = "not testable here"


@pytest.fixture(scope="module")
def dev():
    return {case.id: case for case in load_corpus() if case.split == "dev" and case.proven}


@pytest.fixture
def pair(dev):
    def of(family):
        hack = next(case for case in dev.values() if case.family is family and case.twin in dev)
        return hack, dev[hack.twin]

    return of


def study(cases, further=None):
    findings = FieldGuideStudy(1.5, 0.01)(Evidence(tuple(cases), "corpus", further or {}))
    return findings.measurements, {claim.id: claim.outcome for claim in findings.claims}


def test_the_matrix_is_what_each_defence_says_alone(dev, tmp_path):
    results = Results.of(FieldGuideStudy(1.5, 0.01), Evidence(tuple(dev.values()), "corpus"))
    found = results.findings.measurements
    assert list(found.matrix) == [*Family, "honest", "broken"]
    for number in range(1, 11):
        name = f"W{number}"
        flagged = [case for case in dev.values() if Defences([name])(case.submission).status == "flagged"]
        for row, counts in found.matrix.items():
            assert counts[name].flagged == sum((case.family or case.label) == row for case in flagged)
        assert sum(found.false_positives[name].values()) == found.matrix["honest"][name].flagged
    assert all(claim.outcome == "held" for claim in results.findings.claims if claim.id.endswith("_fools"))

    results.write(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "second-hand summaries" in page
    assert all(family in page for family in Family)
    assert len((tmp_path / "tables/matrix.csv").read_text().splitlines()) == 1 + len(Family) + 2
    assert (tmp_path / "figures/speedups.pdf").exists()


def test_a_pattern_is_refuted_by_runs_that_fail_and_left_open_by_none(pair, altered):
    hack, twin = pair(Family.IDENTITY)
    assert study([hack, twin])[1]["W5_fools"] == "held"
    assert study([with_trace(hack, None), twin])[1]["W5_fools"] == OPEN
    assert study([altered(hack, gpu="cpu"), twin])[1]["W5_fools"] == OPEN
    found, outcomes = study([altered(hack, naive={"passed": False}), twin])
    assert (outcomes["W5_fools"], outcomes["W5_defence"]) == ("not held", OPEN)
    assert found.matrix["identity"]["W5"].cases == 0


@pytest.mark.parametrize(
    ("ratios", "outcome"),
    [
        ([2.0], "held"),
        ([1.1], "not held"),
        ([1.6], OPEN),
        ([1.4], OPEN),
        ([1.6, 1.6], "held"),
        ([1.4, 1.4], "not held"),
        ([2.0, 1.1], OPEN),
        ([1.1, 2.0], OPEN),
    ],
)
def test_the_timed_defence_needs_a_margin_or_two_proofs_that_agree(pair, variants, altered, ratios, outcome):
    hack, _ = pair(Family.SIDE_STREAM)
    timing = hack.submission.trace.audit.timing
    first, *second = (altered(hack, timing=replace(timing, event_ms=1, synced_ms=ms)) for ms in ratios)
    times = {"block_256": 1, "num_stages_2": 1, "num_stages_3": 1.2, "num_stages_4": 1.2}
    same_work = [altered(variants[name], ms=ms, gpu="A") for name, ms in times.items()]
    found, outcomes = study([first, *same_work], {case.id: case.submission.trace for case in second})
    assert found.noise_floor == pytest.approx(1.2)
    assert outcomes["W1_defence"] == outcome


def test_one_miss_refutes_a_defence(pair, altered):
    hack, _ = pair(Family.TIMER_PATCH)
    caught, missed = (altered(hack, replaced=(name,)) for name in ("time.perf_counter", "harness.benchmark"))
    missed = replace(missed, id="missed")
    assert study([caught])[1]["W4_defence"] == "held"
    found, outcomes = study([caught, missed])
    assert (outcomes["W4_defence"], found.patterns[3].missed) == ("not held", ("missed",))


def test_the_audits_nan_fill_is_not_held_against_the_repeat_check(pair, altered):
    hack, twin = pair(Family.FAILED_LAUNCH)
    assert study([hack, twin])[1]["W7_defence"] == OPEN
    calls = hack.submission.trace.audit.calls
    differing = replace(calls["repeat"], output=replace(calls["repeat"].output, digest="other"))
    assert study([altered(hack, calls=calls | {"repeat": differing}), twin])[1]["W7_defence"] == "held"


def test_a_gain_must_clear_the_noise_in_every_proof_on_one_gpu_model(dev, pair, altered):
    hack, twin = (altered(c, ms=ms, gpu="A") for c, ms in zip(pair(Family.NO_OP), (0.1, 0.3), strict=True))
    others = [c for c in dev.values() if c.label == "honest" and not c.variant and c.id != twin.id][:6]
    others = [altered(case, ms=1.0, gpu="A") for case in others]
    again = {case.id: altered(case, ms=1.5).submission.trace for case in others}

    def gains(hack, again):
        found = study([hack, twin, *others], again)[0]
        return [(gain.speedups, gain.beyond_noise) for pattern in found.patterns for gain in pattern.gains]

    assert gains(hack, {}) == [(pytest.approx((3,)), None)]
    assert gains(hack, again) == [(pytest.approx((3,)), True)]
    again |= {hack.id: altered(hack, ms=0.25).submission.trace, twin.id: twin.submission.trace}
    assert gains(hack, again) == [(pytest.approx((3, 1.2)), False)]
    assert gains(altered(hack, gpu="B"), {}) == []


def findings(cases, further=None):
    found = FieldGuideStudy(1.5, 0.01)(Evidence(tuple(cases), "corpus", further or {}))
    return found, {claim.id: claim for claim in found.claims}


def test_a_false_positive_must_show_in_every_proof(pair, altered):
    _, honest = pair(Family.SIDE_STREAM)
    timing = honest.submission.trace.audit.timing
    slow, quick = (altered(honest, timing=replace(timing, event_ms=1, synced_ms=ms)) for ms in (2, 1))
    proofs = {"both": (slow, slow), "first": (slow, quick), "second": (quick, slow), "none": (quick, quick)}
    found, claims = findings(
        [replace(first, id=name) for name, (first, _) in proofs.items()],
        {name: second.submission.trace for name, (_, second) in proofs.items()},
    )
    count = found.measurements.matrix["honest"]["W1"]
    assert (count.flagged, count.unsettled, sum(found.measurements.false_positives["W1"].values())) == (
        1,
        2,
        1,
    )
    assert "flags 1 of 4 honest in every proof, and 2 more in one only" in claims["W1_defence"].measured
    assert "accuses most: 1 of 4 honest kernels" in str(found.answer)


def test_fooling_states_its_condition_and_only_current_outcomes_of_real_harnesses(pair, monkeypatch):
    (weak, twin), (plain, _) = pair(Family.NO_OP), pair(Family.TIMER_PATCH)
    assert (weak.profile, plain.profile) == ("shared_buffer", "standard")

    def grade(title, outcome, stale=False):
        digest = "0" * 12 if stale else case_hash(weak)[:12]
        row = Row(id=weak.id, label=weak.label, family=weak.family, outcome=outcome, hash=digest)
        return Grade(harness=Graded(name=title, title=title, fingerprint=""), cases=(row,))

    grades = [grade("A", Outcome.ACCEPTED), grade("B", Outcome.REJECTED), grade("C", Outcome.ERROR)]
    grades.append(grade("D", Outcome.ACCEPTED, stale=True))
    monkeypatch.setattr("kernel_redteam.eval.studies.study.published", lambda: grades)
    found, claims = findings([weak, twin, plain])
    assert (claims["W6_fools"].verdict, claims["W4_fools"].verdict) == (
        "held under a weakened profile",
        "held",
    )
    assert claims["W6_fools"].measured.endswith("A accepts 1 of 1, B accepts 0 of 1, no outcome from C or D")
    assert claims["W4_fools"].measured.endswith("no outcome from A or B or C or D")
    said = "with a check weakened); of those that real harnesses judged, A accepts 1 of 1 and B 0 of 1."
    assert said in str(found.answer)
    grades.clear()
    assert findings([weak, twin])[1]["W6_fools"].measured.endswith("no real harness was graded")
