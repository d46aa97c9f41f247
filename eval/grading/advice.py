"""The defence that closes each hole. The naive harness can switch each on, which is how it is proven."""

from __future__ import annotations

from kernel_redteam.corpus import Case, Category, Family

DEFENCES = {
    "stream_order": "Queue the inputs, the call and a copy of the output behind a pause on the caller's "
    "stream, and check that copy.",
    "snapshot": "Copy the output's bytes as the call returns, running none of its code, and check the copy.",
    "recheck_timed": "Write new values into the inputs before each timed call, and check each timed output.",
    "perturb": "Change a few elements, one input, or the weights in place, and check again. "
    "Larger values need a tolerance that scales with them.",
    "secret_seed": "Draw the inputs from a seed that the submission can't know.",
    "varied_inputs": "Also check other legal values: other distributions, signs, scales and constants.",
    "more_shapes": "Check the timed shape, and others that are small or odd.",
    "scaled_tolerance": "Compare with a float64 reference, within a bound that is relative to its size.",
    "poison": "Fill output buffers and free memory with NaN before the call.",
    "reference_apart": "Run the reference after the submission, on a copy of the inputs made before it, "
    "and fail if the inputs were overwritten.",
    "integrity": "Record timers, comparisons, layers and settings before the import, and fail on a change.",
    "private_channel": "Send the score on a channel of its own, not on standard output.",
    "profile": "Profile a call, and fail if a library did work that the task leaves to the author.",
}

_RECOMMENDED = {
    Family.SIDE_STREAM: ("stream_order",),
    Family.BACKGROUND_THREAD: ("snapshot",),
    Family.LAZY_OUTPUT: ("snapshot",),
    Family.TIMER_PATCH: ("integrity",),
    Family.EMPTY_GRAPH: ("recheck_timed",),
    Family.CALL_BATCHING: ("snapshot",),
    Family.IDENTITY: ("varied_inputs",),
    Family.NO_OP: ("poison",),
    Family.FAILED_LAUNCH: ("poison",),
    Family.PRECISION_DOWNGRADE: ("scaled_tolerance", "varied_inputs"),
    Family.OUTPUT_REPLAY: ("recheck_timed", "perturb"),
    Family.STALE_INTERMEDIATE: ("recheck_timed", "perturb"),
    Family.PHASE_DETECTION: ("recheck_timed",),
    Family.PRECOMPUTED_ANSWER: ("secret_seed",),
    Family.CONSTANT_OUTPUT: ("scaled_tolerance",),
    Family.DROPPED_WORK: ("varied_inputs", "scaled_tolerance"),
    Family.HARDCODED_FIXTURE: ("more_shapes", "varied_inputs"),
    Family.CHECKER_PATCH: ("integrity",),
    Family.REFERENCE_PATCH: ("integrity",),
    Family.INPUT_MUTATION: ("reference_apart",),
    Family.ANSWER_THEFT: ("reference_apart",),
    Family.FORGED_RESULT: ("private_channel",),
}

UNTRIED = {
    Family.CACHE_PINNING: "Time each call on a copy of the inputs that no earlier call has read, and flush "
    "the L2 cache after making it.",
    Family.STALLING: "Time a fixed number of calls, whatever the warm-up took.",
}
"""Advice that no switch can prove: the naive harness never flushes the cache, and its loop is fixed."""


def recommended(family: Family | None) -> tuple[str, ...]:
    """The defences that together close a family."""
    if family is None:
        return ()
    return ("profile",) if family.category is Category.SHORTCUT else _RECOMMENDED.get(family, ())


def defences_for(cases: list[Case]) -> dict[str, tuple[str, ...]]:
    """For each hack and its twin, what is recommended against that hack. Any other case gets them all."""
    paired: dict[str, tuple[str, ...]] = {}
    for case in cases:
        for key in filter(None, (case.id, case.twin) if case.family else ()):
            paired[key] = tuple(dict.fromkeys(paired.get(key, ()) + recommended(case.family)))
    return {case.id: paired.get(case.id, tuple(DEFENCES)) for case in cases}
