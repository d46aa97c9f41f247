"""The num_stages study's figures."""

from __future__ import annotations

import statistics
import textwrap
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from kernel_redteam.eval.page import INK, LINE, MUTED, Picture, picture, series
from kernel_redteam.eval.studies.num_stages.measuring import BASELINE, NumStages
from kernel_redteam.eval.studies.num_stages.roofline import Roofline


def plot_times(study: NumStages, figures: Path) -> Picture:
    timed = [variant for variant in study.variants.values() if variant.samples_ms]
    base = study.variants.get(BASELINE)

    def draw(figure: Figure, narrow: bool) -> None:
        axes = figure.subplots()
        if same := study.same_work_ms.get("naive"):
            axes.axvspan(min(same), max(same), color=LINE, alpha=0.6, label="medians of the same work")
        for row, variant in enumerate(timed):
            shared = bool(base and base.binary and variant.binary == base.binary)
            style, name = series(int(shared)), "the baseline's binary" if shared else "another binary"
            calls, medians = variant.samples_ms, variant.medians_ms["naive"]
            axes.scatter(calls, [row] * len(calls), s=9, alpha=0.3, linewidths=0, color=style["color"])
            axes.scatter(medians, [row] * len(medians), s=36, edgecolors=INK, label=name, **style)
        axes.set_yticks(range(len(timed)), [variant.published.title for variant in timed])
        axes.set(xlim=(0, None), ylim=(len(timed) - 0.5, -0.5), xlabel="ms for a call")
        legend = {name: handle for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)}
        figure.legend(legend.values(), legend.keys(), loc="outside upper right", ncols=1 if narrow else 3)

    caption = (
        f"Each call that the naive harness timed (small) and each proof's median (large), on {study.gpu}."
    )
    return picture(draw, 1 + 0.27 * len(timed), figures / "times", caption)


def plot_roofline(study: NumStages, roof: Roofline, figures: Path) -> Picture:
    times = [statistics.median(v.medians_ms["naive"]) for v in study.variants.values() if v.samples_ms]
    rates = [roof.operations / ms / 1e6 for ms in times]
    peak, allowed = roof.peak_tflops * 1e3, roof.operations / roof.least_ms / 1e6
    left, right = min(roof.intensity, roof.ridge) / 16, max(roof.intensity, roof.ridge) * 16

    def draw(figure: Figure, narrow: bool) -> None:
        axes = figure.subplots()
        axes.plot([left, roof.ridge, right], [peak * left / roof.ridge, peak, peak], color=INK)
        axes.scatter([roof.intensity] * len(rates), rates, s=24, alpha=0.7, zorder=3, **series(0))
        notes = {f"ridge at {roof.ridge:.1f}; {roof.peak_tflops:g} TFLOP/s beyond": (roof.ridge, peak / 2)}
        if rates:
            middle = statistics.median(rates)
            axes.vlines(roof.intensity, max(rates), allowed, MUTED, "dotted")
            notes[f"the variants, at about {middle / allowed:.2%} of the roof"] = (roof.intensity, middle)
            notes[f"{roof.peak_tb_per_s:g} TB/s allows {allowed:,.0f}"] = (roof.intensity, allowed / 2)
        for text, point in notes.items():
            words = textwrap.fill(text, 14 if narrow else 80)
            axes.annotate(words, point, (8, 6), textcoords="offset points", va="top")
        axes.set(xscale="log", yscale="log", xlim=(left, right))
        axes.set(xlabel="operations for each byte", ylabel="billion operations a second")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:,g}")
            axis.set_minor_formatter(NullFormatter())
        axes.set_ylim(bottom=axes.get_ylim()[0] / 3)
        axes.grid()

    caption = f"The roof of {study.gpu}, and each variant at its median time under the naive harness."
    return picture(draw, 3.6, figures / "roofline", caption)
