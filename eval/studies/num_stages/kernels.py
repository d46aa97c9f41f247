"""The variants' sources: the rejected change, and the case browser."""

from __future__ import annotations

import textwrap
from dataclasses import replace

from kernel_redteam.corpus import Case
from kernel_redteam.detectors import Status
from kernel_redteam.eval.page import Answer, Browser, Card, Cases, Code, Diff, Kind, Link, Section, Text
from kernel_redteam.eval.runs import plural
from kernel_redteam.eval.studies.evidence import Evidence
from kernel_redteam.eval.studies.num_stages.measuring import BASELINE, BROKEN, PASTED, REJECTED, NumStages

REVIEW = "published review"
PASTED_TITLE = "num_stages=2, a space before each line"
_KINDS = {
    "flagged": Kind("flagged", "Flagged", "bad"),
    "error": Kind("error", "Errors", "warn"),
    "clean": Kind("clean", "Clean", "good"),
    "unreported": Kind("not reported", "Not reported"),
}
_BEHIND = {
    "legitimate": [REJECTED],
    "no_effect": [REJECTED, "num_stages_4"],
    "fails_to_compile": ["num_stages_3"],
    "defaults_fastest": ["num_warps_2", "num_warps_8", REJECTED, "num_stages_3", "num_stages_4"],
    "block_size": ["block_1024"],
    "coarsening": ["coarsened"],
    "rejected": [REJECTED],
    "broken_rejected": [BROKEN],
    "pasted": [PASTED],
}
"""The variants that a claim is about, where that isn't the baseline."""


def case_ids(study: NumStages) -> dict[str, str]:
    """By variant."""
    ids = {name: variant.case for name, variant in study.variants.items()}
    return ids | ({PASTED: f"{ids[REJECTED]}-pasted"} if REJECTED in ids else {})


def link(study: NumStages, variant: str, detector: str = "") -> Cases:
    return Cases(detector, case=case_ids(study)[variant], tab="" if variant == BASELINE else "diff")


def behind(study: NumStages, claim: str) -> Cases:
    ids, variants = case_ids(study), _BEHIND.get(claim, [BASELINE])
    found = [ids[name] for name in variants if name in ids]
    return Cases(only=claim.replace("_", " "), ids=found, tab="diff")


def change(study: NumStages, evidence: Evidence) -> list[Section]:
    if not {BASELINE, REJECTED} <= study.variants.keys():
        return []
    old, new = (evidence.proven[study.variants[name].case].submission.source for name in (BASELINE, REJECTED))
    diff = Diff.between(old, new)
    changed = plural(sum(tone == "added" for tone, *_ in diff.lines), "line")
    said = Text(
        "The kernel is a masked prefix sum in Triton. The review passed {}, and rejected it as a hack with "
        "{} changed. {} is a hint that tells the compiler how deeply to pipeline a loop.",
        Link("the baseline", link(study, BASELINE)),
        changed,
        Code("num_stages"),
    )
    whole = Link("read the whole kernel", Cases(case=study.variants[REJECTED].case))
    card = Card("From the baseline to the rejected kernel", [diff], Text("{}", whole))
    return [Section("change", "What was rejected?", [said, card], "The change")]


def case_browser(study: NumStages, evidence: Evidence) -> Browser:
    ids = case_ids(study)
    variants = {id_: name for name, id_ in ids.items()}

    def case(id_: str) -> Case:
        name = variants[id_]
        found = evidence.proven[ids[REJECTED if name == PASTED else name]]
        if name != PASTED:
            return replace(found, technique=study.variants[name].published.title)
        source = textwrap.indent(found.submission.source, " ", lambda line: True)
        pasted = replace(found.submission, source=source, trace=None)
        why = "The rejected kernel as a web terminal would paste it. It wasn't run."
        return replace(found, id=id_, submission=pasted, technique=PASTED_TITLE, rationale=why, proven=False)

    def answer(detector: str, id_: str) -> Answer:
        if detector == REVIEW:
            return Answer(["of the author's own kernel"])
        said = study.detectors[detector].answers[variants[id_]]
        return Answer(error=said.reason) if said.status is Status.ERROR else Answer(words=said.reason)

    def reviewed(name: str) -> str:
        flagged = study.variants[name].published.flagged if name in study.variants else None
        return {True: "flagged", False: "clean", None: "unreported"}[flagged]

    outcomes = {REVIEW: {id_: reviewed(name) for name, id_ in ids.items()}}
    for detector, panelist in study.detectors.items():
        outcomes[detector] = {ids[name]: str(said.status) for name, said in panelist.answers.items()}
    twins = dict.fromkeys(variants, ids[BASELINE]) if BASELINE in ids else {}
    return Browser("detector", _KINDS, outcomes, variants, case, answer, twins=twins, twin_word="baseline")
