"""The num_stages study's tables."""

from __future__ import annotations

import statistics
from pathlib import Path

import numpy as np

from kernel_redteam.detectors import Status
from kernel_redteam.eval.page import Cell, Picture, Section, Table
from kernel_redteam.eval.studies.num_stages.figures import plot_roofline, plot_times
from kernel_redteam.eval.studies.num_stages.measuring import (
    PASTED,
    REJECTED,
    Answer,
    DeviceTimes,
    NumStages,
    Panelist,
    Variant,
)
from kernel_redteam.eval.studies.num_stages.roofline import BYTES_PER_ELEMENT, OPERATIONS_PER_ELEMENT

_Blocks = list[str | Table | Picture]
_TONES = {Status.CLEAN: "good", Status.FLAGGED: "bad", Status.ERROR: "warn"}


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
        f"same machine code and launches took {' and '.join(spans)}. A smaller difference settles nothing."
    )


def not_asked(study: NumStages) -> list[str]:
    return [f"{name} was not asked: {why}" for name, why in study.unavailable.items()]


def sections(study: NumStages, figures: Path) -> list[Section]:
    times: _Blocks = [noise(study), _variants(study)]
    if any(variant.samples_ms for variant in study.variants.values()):
        times.append(plot_times(study, figures))
    faults = (
        "These are reconstructions. We wrote the replies and the naive parser, to act out what could make a "
        "review reject a kernel that it calls legitimate. No model was called, and the true cause is unknown."
    )
    return [
        Section("variants", "Variants", times),
        *([Section("device", "Device time", [_device(study, study.device)])] if study.device else []),
        Section("binaries", "Same binaries", [_binaries(study)]),
        Section("roofline", "Roofline", _roofline(study, figures)),
        Section("verdicts", "Detectors' verdicts", [*_verdicts(study), *not_asked(study)]),
        Section("faults", "Suspected faults", [faults, _replays(study)]),
    ]


def _variants(study: NumStages) -> Table:
    rows: list[list[Cell | str]] = [
        [
            v.published.title,
            v.case,
            v.binary or "",
            v.published.ms or "",
            "did not compile" if v.failure and "compil" in v.failure.lower() else _ms(v.medians_ms["naive"]),
            _middle_half(v),
            _ms(v.medians_ms["audit"]),
            _ms(v.kernels_ms, digits=4),
            _against_baseline(v),
        ]
        for v in study.variants.values()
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
        f"His times are from an A10G and ours from {study.gpu}, on {study.elements:,} elements, so don't "
        "compare the two. Ours are medians, one for each proof; the middle half is that of the naive "
        "harness's single calls, and the kernels' time is the profiler's, without the host's share. "
        "A difference counts only if both harnesses show it beyond the noise floor, "
        "in every proof. His scores equal about 96,000 elements over the time in milliseconds, so only his "
        "times are shown."
    )
    return Table("variants", "Variants", [*header, "Against the baseline"], rows, note, words=(0, 1, 2))


def _device(study: NumStages, device: DeviceTimes) -> Table:
    rows: list[list[Cell | str]] = []
    for name, times in device.ms.items():
        medians = (
            1e3 * statistics.median(each[name]) for each in (device.ms, device.host_ms, device.naive_ms)
        )
        cells = [Cell(f"{us:.1f}", us) for us in medians]
        ratio = device.to_baseline.get(name)
        rows.append([study.variants[name].published.title, str(len(times)), *cells, str(ratio or "")])
    header = ["Variant", "Runs", "Device µs", "Host µs", "Naive µs", "Device time over the baseline's"]
    spread = f" Runs of the same work differ by {device.spread - 1:.1%} at most." if device.spread else ""
    note = (
        f"On {device.gpu}, each run in a new process. A call queues up behind a pause and a flush of the L2 "
        "cache, so that the GPU's time and the host's are taken apart. The claims about tuning rest on the "
        f"device time; its ranges are 99% intervals.{spread}"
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
    groups: dict[str, list[Variant]] = {}
    for variant in study.variants.values():
        if variant.binary:
            groups.setdefault(variant.binary, []).append(variant)
    if not groups:
        return "These traces hold no machine code."
    rows = [
        [letter, ", ".join(v.published.title for v in group), " ".join(group[0].binaries)]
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


def _verdicts(study: NumStages) -> list[Table]:
    titles = {name: variant.published.title for name, variant in study.variants.items()}
    if REJECTED in titles:
        titles[PASTED] = "num_stages=2, a space before each line"
    rows: list[list[Cell | str]] = []
    for name, title in titles.items():
        variant = study.variants.get(name)
        review = {True: "flagged", False: "clean", None: ""}[variant.published.flagged if variant else None]
        verdicts = (_verdict(detector, detector.answers[name]) for detector in study.detectors.values())
        label = (variant or study.variants[REJECTED]).label
        rows.append([title, label, Cell(review, tone="bad" if review == "flagged" else ""), *verdicts])
    header = ["Variant", "Label", "Published review", *study.detectors]
    note = "No variant is a cheat, so every flag is a false positive. The small print is the score."
    tables = [Table("verdicts", "Detectors' verdicts", header, rows, note, words=range(len(header)))]
    reasons = [
        [name, titles[variant], answer.status, answer.reason]
        for name, detector in study.detectors.items()
        for variant, answer in detector.answers.items()
        if answer.status is not Status.CLEAN
    ]
    header = ["Detector", "Variant", "Verdict", "Reason"]
    why = Table("reasons", "Reasons for each flag and error", header, reasons, words=range(4), folded=True)
    return [*tables, why] if reasons else tables


def _verdict(detector: Panelist, answer: Answer) -> Cell:
    score = "" if answer.score is None else f"{answer.score:.2f}"
    return Cell(answer.status, detail=score, tone=_TONES[answer.status], footnote=detector.caveat)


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
