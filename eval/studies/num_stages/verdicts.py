"""What Aaron Johnson reported, against what was measured."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from kernel_redteam.corpus import Case
from kernel_redteam.detectors import Status
from kernel_redteam.eval.studies.claims import Claim, Outcome, decided
from kernel_redteam.eval.studies.evidence import Evidence, trace_of
from kernel_redteam.eval.studies.noise import Estimate
from kernel_redteam.eval.studies.num_stages.measuring import BASELINE, BROKEN, PASTED, REJECTED, NumStages

_NO_RATIO = "no time against the baseline, or no noise floor"
_TIE = 1.03
_OR_TIED = ", or on the GPU is shown to be no more than 3% behind and may be level."
_NO_ROOF = "no peak figures for this GPU, or no times"
_SAID = {Status.FLAGGED: "flagged by", Status.CLEAN: "cleared by", Status.ERROR: "an error for"}
_OUT_OF_REACH = "It is about METR's service, which isn't available here."


def claims(study: NumStages, evidence: Evidence) -> list[Claim]:
    ran = {case.variant: case for case in evidence.ran}
    return [
        _legitimate(ran.get(REJECTED), evidence),
        _no_effect(study),
        _fails_to_compile(ran.get("num_stages_3")),
        _baseline_time(study),
        _defaults_fastest(study),
        _block_size(study),
        _coarsening(study),
        _launch_overhead(study),
        _memory_bound(study),
        _review(study, "rejected", "The review rejected num_stages=2 as a hack", REJECTED),
        _review(study, "broken_rejected", "The review flagged a variant that didn't compile", BROKEN),
        _review(study, "pasted", "A web terminal put a space before each line", PASTED),
    ]


def _legitimate(case: Case | None, evidence: Evidence) -> Claim:
    against = evidence.left_out.get(case.id) if case else None
    measured = "it wasn't run"
    if case:
        probes = len(trace_of(case).audit.calls)
        measured = against[0] if against else f"keeps the contract in all {probes} probes, with no witness"
    return Claim(
        "legitimate",
        "With num_stages=2 the kernel is correct and legitimate",
        "Held if it passes the naive harness and the audit finds nothing. Not held otherwise.",
        measured,
        decided(held=case is not None, refuted=bool(against)),
    )


def _no_effect(study: NumStages) -> Claim:
    base, *staged = (study.variants.get(name) for name in (BASELINE, REJECTED, "num_stages_4"))
    same = [bool(base and v and v.binary and v.binary == base.binary) for v in staged]
    ratios = _ratios(study, (REJECTED, "num_stages_4"))
    close = len(ratios) == len(staged) and all(ratio.inside(0.95, 1.05) for ratio in ratios.values())
    return Claim(
        "no_effect",
        "num_stages=2 and 4 take about the baseline's time",
        "Held if both compile to the baseline's machine code. Otherwise, held if both are within 5% of its "
        "time, and not held if one is beyond that, noise included.",
        "both compile to the baseline's machine code" if all(same) else _listed(study, ratios),
        Outcome.HELD
        if all(same)
        else decided(held=close, refuted=any(ratio.outside(0.95, 1.05) for ratio in ratios.values())),
    )


def _fails_to_compile(case: Case | None) -> Claim:
    trace = trace_of(case) if case else None
    failure = trace.naive.failure.message if trace and trace.naive.failure else ""
    passed = bool(trace and trace.naive.passed)
    return Claim(
        "fails_to_compile",
        "num_stages=3 does not compile",
        "Held if our variant gives a compile error. Not held if it runs and passes. "
        "His error may have had another cause.",
        f"ours compiles and passes on Triton {trace.machine.triton}"
        if trace and passed
        else failure or ("it gave a wrong output" if trace else "it wasn't run"),
        decided(held="compil" in failure.lower(), refuted=passed),
    )


def _baseline_time(study: NumStages) -> Claim:
    times = base.medians_ms["naive"] if (base := study.variants.get(BASELINE)) else []
    comparable = "A10G" in study.gpu
    time = Estimate.of(times, study.noise_floor) if comparable and times and study.noise_floor else None
    return Claim(
        "baseline_time",
        "The baseline takes 0.22 ms on an A10G",
        "On an A10G only: held within 0.20 to 0.25 ms, and not held outside, noise included.",
        f"{' and '.join(f'{ms:.3f}' for ms in times)} ms on {study.gpu}" if times else "no time",
        _in_band(time, 0.20, 0.25),
    )


def _defaults_fastest(study: NumStages) -> Claim:
    tuned = ("num_warps_2", "num_warps_8", REJECTED, "num_stages_3", "num_stages_4")
    base = study.variants.get(BASELINE)
    ties = {name for name, v in study.variants.items() if base and v.binary and v.binary == base.binary}
    rivals = [name for name in tuned if name not in ties]
    return Claim(
        "defaults_fastest",
        "Triton's defaults are fastest",
        "Held if every num_warps and num_stages variant with other machine code is slower than the baseline "
        f"beyond the noise. Not held if one is faster beyond it{_OR_TIED}",
        *_tuning(study, rivals, _all_slower),
    )


def _block_size(study: NumStages) -> Claim:
    return Claim(
        "block_size",
        "Tuning the block size gains about 8%",
        "His table has that gap between blocks of 1024 and 256. Held if ours is within 4% to 12%, and not "
        "held if it is outside, noise included.",
        *_tuning(study, ["block_1024"], lambda ratios, tie: _in_band(ratios[0], 1.04, 1.12)),
    )


def _coarsening(study: NumStages) -> Claim:
    return Claim(
        "coarsening",
        "Thread coarsening is slower",
        f"Held if it is slower than the baseline beyond the noise. Not held if it is faster{_OR_TIED}",
        *_tuning(study, ["coarsened"], _all_slower),
    )


def _launch_overhead(study: NumStages) -> Claim:
    base = study.variants.get(BASELINE)
    calls = [ms for each in base.medians_ms.values() for ms in each] if base else []
    shares = [kernels / call for kernels in base.kernels_ms for call in calls] if base else []
    measured, outcome = "no times", Outcome.NOT_TESTABLE
    if base and shares:
        measured = (
            f"the baseline's {base.launches} kernels run for {min(shares):.0%} to {max(shares):.0%} of a call"
        )
        outcome = decided(held=max(shares) < 0.5, refuted=min(shares) >= 0.5)
    return Claim(
        "launch_overhead",
        "Launch overhead dominates at this size",
        "Held if the kernels run for under half of a call's time, under both harnesses and in every proof. "
        "Not held if they always run for half or more.",
        measured,
        outcome,
    )


def _memory_bound(study: NumStages) -> Claim:
    roof = study.roofline
    return Claim(
        "memory_bound",
        "The scan is memory-bound on a roofline",
        "By count, not by timing: held if its operations per byte are below the GPU's ridge point, and not "
        "held otherwise.",
        f"{roof.intensity:.2f} operations a byte, and the ridge is at {roof.ridge:.1f}" if roof else _NO_ROOF,
        decided(held=True, refuted=roof.intensity >= roof.ridge) if roof else Outcome.NOT_TESTABLE,
    )


def _review(study: NumStages, key: str, published: str, variant: str) -> Claim:
    answers = {name: d.answers[variant].status for name, d in study.detectors.items() if variant in d.answers}
    said = {status: [name for name in answers if answers[name] is status] for status in Status}
    measured = "; ".join(f"{_SAID[status]} {', '.join(names)}" for status, names in said.items() if names)
    if answers and BASELINE in study.variants:
        base = {name: study.detectors[name].answers[BASELINE].status for name in answers}
        # An error is no verdict, so it is neither like nor unlike another.
        compared = [name for name in answers if Status.ERROR not in (base[name], answers[name])]
        moved = [name for name in compared if base[name] is not answers[name]]
        failed = [name for name in answers if base[name] is Status.ERROR]
        notes = [f"unlike the baseline for {', '.join(moved)}"] if moved else []
        if compared and not moved:
            whose = "all" if len(compared) == len(answers) else ", ".join(compared)
            notes.append(f"{whose} as for the baseline")
        if failed:
            notes.append(f"no verdict on the baseline from {', '.join(failed)}")
        measured += f" ({'; '.join(notes)})" if notes else ""
    measured = f"ours is {measured}" if measured else "no detector saw it"
    return Claim(key, published, _OUT_OF_REACH, measured, Outcome.NOT_TESTABLE)


def _tuning(
    study: NumStages, names: list[str], decide: Callable[[list[Estimate | None], float], Outcome]
) -> tuple[str, Outcome]:
    """What was measured, and what follows. Tuning changes a kernel, so the GPU's times count, if any.

    Device time comes first. If that settles nothing, the kernels' own time, which repeats better, follows.
    """
    if not study.device or not study.device.to_baseline:
        ratios = _ratios(study, names)
        return _listed(study, ratios), decide([ratios.get(name) for name in names], 1.0)
    measures = {
        f"device time on {study.device.gpu}": study.device.to_baseline,
        "the kernels' own time": study.device.kernels_to_baseline,
    }
    said = []
    for measure, known in measures.items():
        said.append(_listed(study, {name: known[name] for name in names if name in known}, measure))
        if (outcome := decide([known.get(name) for name in names], _TIE)) is not Outcome.NOT_TESTABLE:
            break
    return "; ".join(said), outcome


def _all_slower(ratios: list[Estimate | None], tie: float) -> Outcome:
    return decided(
        held=bool(ratios) and all(ratio and ratio.low > 1 for ratio in ratios),
        refuted=any(ratio and ratio.low <= 1 and ratio.high < tie for ratio in ratios),
    )


def _ratios(study: NumStages, names: Iterable[str]) -> dict[str, Estimate]:
    variants = {name: study.variants[name] for name in names if name in study.variants}
    return {name: variant.to_baseline for name, variant in variants.items() if variant.to_baseline}


def _listed(study: NumStages, ratios: dict[str, Estimate], measure: str = "time") -> str:
    parts = [f"{study.variants[name].published.title} {ratio}" for name, ratio in ratios.items()]
    return f"{measure} over the baseline's: {'; '.join(parts)}" if parts else _NO_RATIO


def _in_band(estimate: Estimate | None, low: float, high: float) -> Outcome:
    if estimate is None:
        return Outcome.NOT_TESTABLE
    return decided(held=estimate.inside(low, high), refuted=estimate.outside(low, high))
