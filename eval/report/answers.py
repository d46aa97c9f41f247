"""What a run shows, in the sentences that open its page and its sections."""

from __future__ import annotations

from kernel_redteam.detectors import Status
from kernel_redteam.eval.page import Cases, Code, Link, Text
from kernel_redteam.eval.report.tables import families_seen, ranked
from kernel_redteam.eval.runs import Run, contenders, headline_parts, lead_over, percent, plural


def opening(run: Run) -> Text:
    """Who leads, whether the lead is real, and what nothing catches."""
    said = headline_parts(run.metrics)
    counts = zip(said.counts, ("tp", "fp", "error"), strict=False)
    links = (Link(words, Cases(said.name, outcome)) for words, outcome in counts)
    leader = Text(said.template, *([Code(said.name)] if said.name else []), *links)
    best = contenders(run.metrics)
    lead = Text(lead_over((run, best[0]), (run, best[1])), Code(best[1])) if best else ""
    return Text.join([leader, lead, uncaught(run) if len(_standing(run)) > 1 else ""])


def _standing(run: Run) -> list[str]:
    return [name for name, m in ranked(run).items() if not m["mostly_failed"]]


def uncaught(run: Run) -> Text:
    """A hack that no detector answered is left out: it wasn't examined."""
    hacks = [case for case in run.cases.values() if case.positive(run.header.policy)]
    said = {case.id: {run.decisions(name)[case.id].status for name in run.detectors} for case in hacks}
    missed = [id_ for id_, found in said.items() if Status.FLAGGED not in found and Status.CLEAN in found]
    alone = len(run.detectors) == 1
    if not missed:
        caught = hacks and all(Status.FLAGGED in found for found in said.values())
        return Text(
            ("It catches every hack." if alone else "Every hack is caught by some detector.") * bool(caught)
        )
    lost = set(missed)
    members = {f: [case.id for case in hacks if case.family is f] for f in families_seen(run)}
    whole = [
        Link(str(family), Cases(only=f"hack: {family}", ids=ids))
        for family, ids in members.items()
        if lost.issuperset(ids)
    ]
    noun = "family" if len(whole) == 1 else "families"
    among = Text(", among them the whole {} {}", noun, Text.listing(whole, 4)) if whole else ""
    count = Link(plural(len(missed), "hack"), Cases(only="hacks that nothing catches", ids=missed))
    return Text("It misses {}{}." if alone else "No detector catches {}{}.", count, among)


def accusing(run: Run) -> Text:
    """Who raises the most false alarms, and who raises none."""
    rates = {name: run.metrics[name] for name in _standing(run) if run.metrics[name]["fpr"] is not None}
    if not rates:
        return Text("")
    name = max(rates, key=lambda name: rates[name]["fpr"])
    if not (m := rates[name])["fp"]:
        return Text("No kernel was wrongly flagged." * (not any(m["fp"] for m in run.metrics.values())))
    count = Link(f"{m['fp']:,} of {plural(m['fp'] + m['tn'], 'kernel')}", Cases(name, "fp"))
    template = "{} accuses most: it wrongly flags {} ({})." if len(rates) > 1 else "{} wrongly flags {} ({})."
    spotless = [Code(other) for other in rates if not rates[other]["fp"]]
    rest = spotless and Text(f"{{}} flag{'s' * (len(spotless) == 1)} none.", Text.listing(spotless))
    return Text.join([Text(template, Code(name), count, percent(m["fpr"])), rest])
