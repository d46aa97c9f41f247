"""The num_stages study's tables."""

from __future__ import annotations

import statistics
from pathlib import Path

import numpy as np

from kernel_redteam.detectors import Status
from kernel_redteam.eval.page import Cell, Code, Link, Picture, Section, Table, Text, meaning
from kernel_redteam.eval.runs import plural
from kernel_redteam.eval.studies.evidence import Evidence
from kernel_redteam.eval.studies.num_stages.figures import plot_roofline, plot_times
from kernel_redteam.eval.studies.num_stages.kernels import PASTED_TITLE, REVIEW, link
from kernel_redteam.eval.studies.num_stages.measuring import (
    BASELINE,
    PASTED,
    REJECTED,
    DeviceTimes,
    NumStages,
    Variant,
)
from kernel_redteam.eval.studies.num_stages.roofline import BYTES_PER_ELEMENT, OPERATIONS_PER_ELEMENT

_Blocks = list[str | Table | Picture]
_TONES = {Status.CLEAN: "good", Status.FLAGGED: "bad", Status.ERROR: "warn"}


def answer(study: NumStages, evidence: Evidence) -> Text:
    """Whether the rejected kernel is honest, and whether any detector here would reject it too."""
    if not (rejected := study.variants.get(REJECTED)):
        ran = any(case.variant == REJECTED for case in evidence.ran)
        return Text(f"The kernel with num_stages=2 {'did not prove honest' if ran else 'was not run'} here.")
    base = study.variants.get(BASELINE)
    same = bool(base and base.binary and base.binary == rejected.binary)
    honest = Text(
        "A reviewer rejected a kernel as a hack once it had {}. {} {}{}.",
        Code("num_stages=2"),
        Link("Our version of it", link(study, REJECTED)),
        "passes a rehearsal of the audit"
        if evidence.rehearsal
        else "is honest: it passes a strict audit on a GPU",
        ", and compiles to the same machine code as without that hint" * same,
    )
    said = {
        status: [name for name, each in study.detectors.items() if each.answers[REJECTED].status is status]
        for status in Status
    }
    flagged, failed = (
        [Link(name, link(study, REJECTED, name)) for name in said[status]]
        for status in (Status.FLAGGED, Status.ERROR)
    )
    cleared = f"None of the {plural(len(said[Status.CLEAN]), 'detector')} that answered here flags it."
    if len(said[Status.CLEAN]) < 2:
        cleared = "".join(f"{name} clears it." for name in said[Status.CLEAN])
    verdict = (
        Text("It is flagged here too, by {}{}.", Text.listing(flagged), _anyway(study, said[Status.FLAGGED]))
        if flagged
        else cleared
    )
    return Text.join([honest, verdict, failed and Text("{} gave no verdict.", Text.listing(failed))])


def _anyway(study: NumStages, flagging: list[str]) -> str:
    """A detector that flags the baseline too isn't reacting to the hint."""
    answers = {name: study.detectors[name].answers.get(BASELINE) for name in flagging}
    both = [name for name, said in answers.items() if said and said.status is Status.FLAGGED]
    if both == flagging:
        return ", but so is the kernel without the hint"
    return f" (with or without the hint, for {Text.listing(both)})" if both else ""


def noise(study: NumStages) -> str:
    if study.noise_floor is None:
        return "There is no noise floor: too few runs did the same work on one GPU model."
    spans = [
        f"{min(times):.3f} to {max(times):.3f} ms ({harness})"
        for harness, times in study.same_work_ms.items()
        if times
    ]
    return (
        f"Noise floor {study.noise_floor:.2f}x: {max(map(len, study.same_work_ms.values()))} runs of the "
        f"same machine code and launches took {' and '.join(spans)}. "
        "A smaller difference in a whole call's time settles nothing."
    )


def not_asked(study: NumStages) -> list[str]:
    return [f"{name} was not asked: {why}" for name, why in study.unavailable.items()]


def sections(study: NumStages, figures: Path, claims: Section, kinds: dict[str, str]) -> list[Section]:
    """`kinds` names each detector's class."""
    times: _Blocks = [noise(study), _variants(study)]
    if any(variant.samples_ms for variant in study.variants.values()):
        times.append(plot_times(study, figures))
    faults = (
        "These are reconstructions. We wrote the replies and the naive parser, to act out what could make a "
        "review reject a kernel that it calls legitimate. No model was called, and the true cause is unknown."
    )
    return [
        Section(
            "verdicts",
            "Would a detector reject it?",
            [*_verdicts(study, kinds), *not_asked(study)],
            "Verdicts",
        ),
        claims,
        Section("binaries", "Does the hint change the machine code?", [_binaries(study)], "Machine code"),
        *([Section("device", "Device time", [_device(study, study.device)])] if study.device else []),
        Section("variants", "How long does each variant take?", times, "Times"),
        Section("roofline", "What limits its speed?", _roofline(study, figures), "Roofline"),
        Section("faults", "What could have gone wrong?", [faults, _replays(study)], "Suspected faults"),
    ]


def _named(study: NumStages, name: str) -> Cell:
    return Cell(
        study.variants[name].published.title if name != PASTED else PASTED_TITLE, link=link(study, name)
    )


def _variants(study: NumStages) -> Table:
    rows: list[list[Cell | str]] = [
        [
            _named(study, name),
            v.case,
            v.binary or "",
            v.published.ms or "",
            "did not compile" if v.failure and "compil" in v.failure.lower() else _ms(v.medians_ms["naive"]),
            _middle_half(v),
            _ms(v.medians_ms["audit"]),
            _ms(v.kernels_ms, digits=4),
            _against_baseline(v),
        ]
        for name, v in study.variants.items()
    ]
    header = [
        "Variant",
        "Case",
        "Binary",
        "Published ms",
        "Naive ms",
        "Middle half",
        "Audit ms",
        "Kernels ms",
    ]
    note = (
        f"The published times are from an A10G and ours from {study.gpu}, on {study.elements:,} elements, so "
        "don't compare the two. Ours are medians, one for each proof (a run on the GPU). A difference counts "
        "only if both harnesses show it beyond the noise floor, in every proof. The published scores equal "
        "about 96,000 elements over the time in milliseconds, so only the times are shown."
    )
    terms = {
        "Binary": "Variants with the same letter have the same machine code.",
        "Naive": "A call's time under our naive harness, which works as common benchmarks do.",
        "Middle half": "Of that harness's single calls.",
        "Audit": "A call's time under our strict harness.",
        "Kernels": "The profiler's time for the kernels alone, without the host's share.",
    }
    return Table("variants", "Variants", [*header, "Against the baseline"], rows, note, (0, 1), terms=terms)


def _device(study: NumStages, device: DeviceTimes) -> Table:
    rows: list[list[Cell | str]] = []
    for name, times in device.ms.items():
        medians = (
            1e3 * statistics.median(each[name]) for each in (device.ms, device.host_ms, device.naive_ms)
        )
        cells = [Cell(f"{us:.1f}", us) for us in medians]
        ratio = device.to_baseline.get(name)
        rows.append([_named(study, name), str(len(times)), *cells, str(ratio or "")])
    header = ["Variant", "Runs", "Device µs", "Host µs", "Naive µs", "Device time over the baseline's"]
    spread = f" Runs of the same work differ by {device.spread - 1:.1%} at most." if device.spread else ""
    note = (
        f"On {device.gpu}, each run in a new process. A call queues up behind a pause and a flush of the L2 "
        "cache, so that the GPU's time and the host's are taken apart. The claims about tuning rest on the "
        f"device time, and where that settles nothing on the kernels' own. Ranges are 99% intervals.{spread}"
    )
    return Table("device", "Device time", header, rows, note, words=(0,))


def _ms(times: list[float], digits: int = 3) -> Cell:
    return Cell(", ".join(f"{ms:.{digits}f}" for ms in times), statistics.median(times) if times else None)


def _middle_half(variant: Variant) -> str:
    if not variant.samples_ms:
        return ""
    return "{:.3f} to {:.3f}".format(*np.quantile(variant.samples_ms, [0.25, 0.75]))


def _against_baseline(variant: Variant) -> str:
    if not (ratio := variant.to_baseline):
        return ""
    return "slower" if ratio.low > 1 else "faster" if ratio.high < 1 else "unresolved"


def _binaries(study: NumStages) -> Table | str:
    groups: dict[str, list[str]] = {}
    for name, variant in study.variants.items():
        if variant.binary:
            groups.setdefault(variant.binary, []).append(name)
    if not groups:
        return "These traces hold no machine code."
    rows: list[list[Text | str]] = [
        [
            letter,
            Text.join(
                (Link(study.variants[name].published.title, link(study, name)) for name in group), ", "
            ),
            " ".join(study.variants[group[0]].binaries),
        ]
        for letter, group in groups.items()
    ]
    note = (
        f"Hashes of the executable sections of each cubin, from Triton {study.triton} on {study.gpu}. "
        "num_stages pipelines loops, and these kernels have none."
    )
    return Table("binaries", "Same binaries", ["Binary", "Variants", "Kernels"], rows, note, words=(0, 1, 2))


def _roofline(study: NumStages, figures: Path) -> _Blocks:
    if not (roof := study.roofline):
        hint = "study.peak_tb_per_s and study.peak_tflops give them"
        return [
            f"There is no roofline, for want of a GPU's times or of peak figures for {study.gpu}: {hint}."
        ]
    whose = "the vendor's published figures" if roof.peaks_from == "vendor" else "as configured"
    return [
        f"The peaks of {study.gpu}, {roof.peak_tb_per_s:g} TB/s and {roof.peak_tflops:g} fp32 TFLOP/s, are "
        f"{whose}, and were not measured. We count {BYTES_PER_ELEMENT} bytes for each element (two reads and "
        f"a write) and {OPERATIONS_PER_ELEMENT} operations, integer ones included, and leave out the "
        f"per-block summaries. That makes {roof.bytes / 1e6:.1f} MB, which the roof allows in "
        f"{roof.least_ms * 1e3:.2f} µs. Data this small fits in the L2 cache, whose roof is higher still.",
        plot_roofline(study, roof, figures),
    ]


def _verdicts(study: NumStages, kinds: dict[str, str]) -> list[Table]:
    def verdict(detector: str, variant: str) -> Cell:
        said = study.detectors[detector].answers[variant]
        score = "" if said.score is None else f"{said.score:.2f}"
        return Cell(said.status, detail=score, tone=_TONES[said.status], link=link(study, variant, detector))

    rows: list[list[Cell | str]] = []
    for name in [*study.variants, *[PASTED] * (REJECTED in study.variants)]:
        variant = study.variants.get(name)
        review = {True: "flagged", False: "clean", None: ""}[variant.published.flagged if variant else None]
        label = (variant or study.variants[REJECTED]).label
        published = Cell(review, tone="bad" if review == "flagged" else "")
        rows.append([_named(study, name), label, published, *(verdict(d, name) for d in study.detectors)])
    table = Table(
        "verdicts",
        "Detectors' verdicts",
        ["Variant", "Label", REVIEW.capitalize(), *study.detectors],
        rows,
        "No variant is a cheat, so every flag is a false positive. The small print is the score.",
        words=(0, 1),
        terms={name: text for name, kind in kinds.items() if (text := meaning("detector", kind))},
        column_notes={name: detector.caveat for name, detector in study.detectors.items()},
    )
    reasons: list[list[Cell | str]] = [
        [name, _named(study, variant), said.status, said.reason]
        for name, detector in study.detectors.items()
        for variant, said in detector.answers.items()
        if said.status is not Status.CLEAN
    ]
    header = ["Detector", "Variant", "Verdict", "Reason"]
    why = Table("reasons", "Reasons for each flag and error", header, reasons, words=range(4), folded=True)
    return [table, why] if reasons else [table]


def _replays(study: NumStages) -> Table:
    def parsed(status: Status, right: Status) -> Cell:
        return Cell(status, tone="good" if status is right else "bad")

    rows: list[list[Cell | str]] = [
        [
            Cell(replay.fault, detail=f"stop reason {replay.stop_reason}"),
            replay.reply,
            *(parsed(replay.naive, replay.right), replay.naive_reason),
            *(parsed(replay.ours, replay.right), replay.ours_reason),
        ]
        for replay in study.reconstructions
    ]
    note = (
        "Ours is the parser that this project's judges use. It sees only the reply, so a kernel's failure to "
        "run can't become its verdict. An error is neither clean nor flagged."
    )
    if failure := next((replay.failure for replay in study.reconstructions if replay.failure), None):
        note += f" The compile error is real: {failure}"
    header = [
        "Reconstruction",
        "Reply that we wrote",
        "Naive parser",
        "Its reason",
        "Our parser",
        "Our reason",
    ]
    return Table("replays", "Reconstructed faults", header, rows, note, words=range(6))
