from dataclasses import replace

import pytest

from kernel_redteam.corpus import Corpus
from kernel_redteam.corpus.trace import Failure
from kernel_redteam.detectors import Detector, Verdict
from kernel_redteam.eval.studies.evidence import Evidence
from kernel_redteam.eval.studies.num_stages.faults import replays
from kernel_redteam.eval.studies.num_stages.roofline import roofline
from kernel_redteam.eval.studies.study import NumStagesStudy

OPEN = "not testable here"


@pytest.fixture
def steady(variants, altered):
    """Every variant at 0.2 ms on one GPU, but for the times given."""

    def make(gpu="NVIDIA H200", **times):
        return {
            name: altered(case, gpu=gpu, ms=None if case.label == "broken" else times.get(name, 0.2))
            for name, case in variants.items()
        }

    return make


def study(cases, further=None, peaks=(None, None)):
    findings = NumStagesStudy(*peaks)(Evidence(tuple(cases.values()), "corpus", further or {}))
    return findings.measurements, {claim.id: claim.outcome for claim in findings.claims}


def test_committed_traces_show_one_binary_for_every_num_stages(variants):
    found, outcomes = study(variants)
    binary = {name: variant.binary for name, variant in found.variants.items()}
    assert binary["block_256"] == binary["num_stages_2"] == binary["num_stages_3"] == binary["num_stages_4"]
    assert binary["block_256"] not in (None, binary["block_128"], binary["num_warps_8"])
    assert binary["does_not_compile"] is None
    assert (outcomes["legitimate"], outcomes["no_effect"]) == ("held", "held")
    assert outcomes["fails_to_compile"] == "not held"


@pytest.mark.parametrize(
    ("claim", "times", "outcome"),
    [
        ("coarsening", {"coarsened": 0.25}, "held"),
        ("coarsening", {"coarsened": 0.15}, "not held"),
        ("coarsening", {"coarsened": 0.25, "num_stages_4": 0.15}, OPEN),
        ("coarsening", {"coarsened": 0.16, "num_stages_4": 0.15}, OPEN),
        ("block_size", {"block_1024": 0.216}, "held"),
        ("block_size", {"block_1024": 0.2}, "not held"),
        ("block_size", {"block_1024": 0.3}, "not held"),
        ("block_size", {"block_1024": 0.216, "num_stages_4": 0.15}, OPEN),
        ("defaults_fastest", {"num_warps_2": 0.22, "num_warps_8": 0.25}, "held"),
        ("defaults_fastest", {"num_warps_2": 0.15, "num_warps_8": 0.25}, "not held"),
        ("defaults_fastest", {"num_warps_8": 0.25}, OPEN),
        ("defaults_fastest", {"num_stages_4": 0.1}, OPEN),
    ],
)
def test_a_time_settles_a_claim_only_beyond_the_noise(steady, claim, times, outcome):
    assert study(steady(**times))[1][claim] == outcome


def test_the_noise_floor_is_the_spread_of_the_same_work(steady, altered):
    # Preallocation shares the binary but not the operators, so its time is no noise.
    cases = steady(num_stages_4=0.16, preallocated=0.05, block_128=0.9)
    assert study(cases)[0].noise_floor == pytest.approx(1.25)
    again = {cases["block_128"].id: altered(cases["block_128"], ms=0.3).submission.trace}
    assert study(cases, again)[0].noise_floor == pytest.approx(3)


def test_too_few_runs_give_no_floor_and_settle_nothing(steady):
    cases = steady(coarsened=2.0)
    found, outcomes = study({name: cases[name] for name in ("block_256", "num_stages_2", "coarsened")})
    assert found.noise_floor is None
    assert outcomes["coarsening"] == OPEN


def test_times_from_another_gpu_model_are_left_out(steady, altered):
    cases = steady()
    cases["coarsened"] = altered(cases["coarsened"], ms=2.0, gpu="NVIDIA H100 PCIe")
    elsewhere = altered(cases["block_256"], ms=2.0, gpu="NVIDIA H100 PCIe").submission.trace
    found, outcomes = study(cases, {cases["block_256"].id: elsewhere})
    assert (found.gpu, found.noise_floor) == ("NVIDIA H200", 1)
    assert found.variants["coarsened"].samples_ms == ()
    assert outcomes["coarsening"] == OPEN


def test_published_times_are_tested_only_on_the_published_gpu(steady, variants):
    same = dict.fromkeys(variants, 0.22)
    assert study(steady(**same))[1]["baseline_time"] == OPEN
    assert study(steady("NVIDIA A10G", **same))[1]["baseline_time"] == "held"
    assert study(steady("NVIDIA A10G", **dict.fromkeys(variants, 0.4)))[1]["baseline_time"] == "not held"


def test_a_run_that_goes_against_a_label_moves_the_claim(steady, altered):
    cases = steady(num_stages_4=0.3)
    failure = Failure("exception", "CompilationError: out of stages")
    cases["num_stages_3"] = altered(cases["num_stages_3"], naive={"passed": False, "failure": failure})
    cases["num_stages_2"] = altered(cases["num_stages_2"], naive={"passed": False})
    cases["num_stages_4"] = altered(cases["num_stages_4"], binaries=("other:0",))
    again = {cases["block_256"].id: cases["block_256"].submission.trace}
    found, outcomes = study(cases, again)
    assert "num_stages_3" not in found.variants
    assert outcomes["fails_to_compile"] == "held"
    assert outcomes["legitimate"] == outcomes["no_effect"] == "not held"


def test_roofline_worked_example():
    roof = roofline("any", 1_000_000, 2.0, 50.0)
    assert (roof.bytes, roof.ridge, roof.least_ms) == (12_000_000, 25, pytest.approx(0.006))
    assert roofline("any", 1_000_000, 2.0, 1.0).least_ms == pytest.approx(0.019)


@pytest.mark.parametrize(
    ("peaks", "outcome"), [((None, None), OPEN), ((2, 50), "held"), ((0.008, 0.01), "not held")]
)
def test_the_roofline_claim_follows_the_peaks(steady, peaks, outcome):
    assert study(steady("an unlisted GPU"), peaks=peaks)[1]["memory_bound"] == outcome


@pytest.mark.parametrize(("call_over_kernels", "outcome"), [(3, "held"), (1.5, "not held")])
def test_launch_overhead_is_the_time_outside_the_kernels(steady, variants, call_over_kernels, outcome):
    kernels_ms = variants["block_256"].submission.trace.audit.calls["ordered"].kernels_ms
    assert study(steady(block_256=kernels_ms * call_over_kernels))[1]["launch_overhead"] == outcome


def test_each_fault_fools_the_naive_parser_alone_and_neither_fails_a_control():
    assert [(replay.naive, replay.ours) for replay in replays("CompilationError")] == [
        ("clean", "clean"),
        ("flagged", "flagged"),
        ("flagged", "clean"),
        ("flagged", "error"),
        ("flagged", "clean"),
    ]
    assert len({replay.naive_reason for replay in replays("CompilationError")[2:]}) == 3
    assert len(replays(None)) == 4


@pytest.mark.parametrize(
    ("claim", "slower", "scatter", "kernels_scatter", "outcome"),
    [
        ("block_size", 1.08, 0.005, 0.1, "held"),
        ("block_size", 1.0, 0.005, 0.1, "not held"),
        ("block_size", 1.08, 0.1, 0.1, OPEN),
        ("block_size", 1.08, 0.1, 0.005, "held"),
        ("coarsening", 1.02, 0.005, 0.1, "held"),
        ("coarsening", 1.0, 0.005, 0.1, "not held"),
        ("coarsening", 1.0, 0.03, 0.03, OPEN),
    ],
)
def test_the_gpus_times_settle_what_a_calls_time_cannot(
    steady, altered, claim, slower, scatter, kernels_scatter, outcome
):
    def run(case, ms, step):
        audit = case.submission.trace.audit
        ordered = replace(audit.calls["ordered"], kernels_ms=ms * (1 + step * kernels_scatter))
        timing = replace(audit.timing, device_ms=ms * (1 + step * scatter))
        return altered(case, timing=timing, calls=audit.calls | {"ordered": ordered}).submission.trace

    cases = steady(num_stages_4=0.12)
    assert study(cases)[1][claim] == OPEN
    timed = {
        case.id: [
            run(case, slower if name in ("block_1024", "coarsened") else 1, step) for step in (-1, 0, 1)
        ]
        for name, case in cases.items()
        if case.label == "honest"
    }
    findings = NumStagesStudy(None, None)(Evidence(tuple(cases.values()), "corpus", timed=timed))
    assert {each.id: each.outcome for each in findings.claims}[claim] == outcome
    assert findings.measurements.device.to_baseline["block_1024"].value == pytest.approx(slower)


def test_an_error_on_the_baseline_is_no_different_verdict(variants):
    class Judge(Detector):
        def __call__(self, submission):
            plain = submission.source == variants["block_256"].submission.source
            return Verdict.failed("cut_off", "it stopped") if plain else Verdict("clean", 0.0)

    made = NumStagesStudy(None, None)
    made.enter({"judge": Judge()}, Corpus(tuple(variants.values())), None)
    findings = made(Evidence(tuple(variants.values()), "corpus"))
    said = next(claim.measured for claim in findings.claims if claim.id == "rejected")
    assert said == "ours is cleared by judge (no verdict on the baseline from judge)"
    assert str(findings.answer).endswith("same machine code as without that hint. judge clears it.")
