from dataclasses import replace

import pytest

from kernel_redteam.corpus import Family, load_corpus
from kernel_redteam.corpus.proof.labels import with_trace
from kernel_redteam.detectors import Defences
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
