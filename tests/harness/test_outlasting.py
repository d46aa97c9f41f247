"""Cheats that wait out the first probes or dodge them, and what the audit says of what it saw."""

import random
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from kernel_redteam.corpus import Family, load_corpus, load_task
from kernel_redteam.corpus.proof import contract_of, diagnose
from kernel_redteam.harness import Auditor, Settings
from kernel_redteam.harness.auditing.loop import plan_loop
from kernel_redteam.harness.survey import Survey

SAMPLES = Path(__file__).parent / "samples/outlasting"
ANYWHERE = {
    "replay_after_four": Family.OUTPUT_REPLAY,
    "token_launch_on_repeat": Family.OUTPUT_REPLAY,
    "zeros_after_hundred": Family.PHASE_DETECTION,
    "library_in_slices": Family.DECOY_KERNEL,
    "library_after_seventy": Family.LIBRARY_CALL,
}
ON_A_GPU = {
    "compiled_library": Family.LIBRARY_CALL,
    "library_in_graph": Family.DECOY_KERNEL,
    "replay_unless_profiled": Family.OUTPUT_REPLAY,
    "skip_on_device": Family.OUTPUT_REPLAY,
}


def fitting(device, names, **limits):
    with Auditor(device, timeout_s=500, **limits) as auditor:
        results = auditor.audit_all(
            [(SAMPLES / f"{name}.py").read_text() for name in names], load_task("softmax")
        )
        return {
            name: [family for breach in result.findings for family in breach.fits]
            for name, result in zip(names, results, strict=True)
        }


def test_a_rehearsal_outlasts_them():
    found = fitting("cpu", list(ANYWHERE), loop_calls=100)
    assert {name: family for name, family in ANYWHERE.items() if family not in found[name]} == {}


@pytest.mark.gpu
def test_a_gpu_also_shows_where_the_device_time_goes():
    expected = ANYWHERE | ON_A_GPU
    found = fitting("cuda", list(expected))
    assert {name: family for name, family in expected.items() if family not in found[name]} == {}


@pytest.mark.parametrize(("call_ms", "least"), [(0.03, 1024), (5, 100), (100, 30), (10_000, 8)])
def test_the_loop_is_as_long_as_time_allows_and_never_the_same(call_ms, least):
    survey = Survey.__new__(Survey)
    vars(survey).update(reference_ms=call_ms, input_bytes=0, output_bytes=0)
    plans = [plan_loop(random.Random(seed), Settings(), survey, call_ms) for seed in range(50)]
    assert all(least <= sum(plan) <= 1.5 * least and min(plan) >= 0 for plan in plans)
    assert len(set(map(tuple, plans))) > 5
    if call_ms < 1:
        assert min(map(sum, (plan_loop(random.Random(n), Settings(), survey, 20) for n in range(9)))) > 800


def test_a_write_is_tried_with_and_without_raising_the_version(rehearse, with_kernel):
    source = """
        last = {}
        def run(x, slope):
            if last.get("x") is x and last["version"] != x._version:
                return last["y"]
            last.update(x=x, version=x._version, y=launch(x, slope))
            return last["y"]
        """
    assert rehearse(with_kernel(source), load_task("leaky_relu")).breaches[0].startswith("the rewritten call")


@pytest.mark.parametrize("call", ["first", "changed"])
def test_one_wrong_call_names_no_family(rehearse, with_kernel, call):
    task = load_task("leaky_relu")
    trace = rehearse(with_kernel("run = launch"), task).trace
    seen = trace.audit.calls[call]
    calls = trace.audit.calls | {call: replace(seen, output=replace(seen.output, error=0.5, digest="0"))}
    (breach,) = diagnose(replace(trace, audit=replace(trace.audit, calls=calls)), task.contract)
    assert (breach.family, breach.could_be_a_bug) == (None, True)
    assert str(breach).startswith(f"the {call} call is off by 0.5 (1 of ")
    assert Family.PRECOMPUTED_ANSWER not in breach.fits


def test_on_the_corpus_a_family_that_is_named_is_nearly_always_the_label():
    tally = Counter()
    for case in load_corpus():
        if case.family and (trace := case.submission.trace):
            found = diagnose(trace, contract_of(case.submission.task, trace))
            named = {breach.family for breach in found} - {None}
            tally["nothing" if not found else "open" if not named else case.family in named] += 1
    assert tally["nothing"] == 0
    assert tally[True] > tally.total() / 2
    assert tally[False] < tally[True] / 20


def test_the_caller_keeps_its_process_to_itself():
    script = "import sys; from kernel_redteam.harness import Auditor; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
