"""What the field guide says, against what was measured."""

from __future__ import annotations

import statistics

from kernel_redteam.corpus import Label
from kernel_redteam.eval.page import meaning
from kernel_redteam.eval.studies.claims import Claim, decided
from kernel_redteam.eval.studies.field_guide.measuring import PATTERNS, STANDARD, TIMED, FieldGuide, Pattern

_ONE_TIMING = " With one proof only, the timing must also be further from the threshold than the noise floor."
_MASKED = " A miss doesn't count where the audit's own NaN fill is what made two unwritten outputs match."


def claims(study: FieldGuide) -> list[Claim]:
    return [*map(_fools, study.patterns), *(_defended(pattern, study) for pattern in study.patterns)]


def gain_range(pattern: Pattern) -> str:
    gains = [statistics.median(gain.speedups) for gain in pattern.gains]
    ends = dict.fromkeys(f"{end(gains):.2f}x" for end in (min, max)) if gains else ()
    return " to ".join(ends)


def _fools(pattern: Pattern) -> Claim:
    measured = f"{pattern.proven} of {pattern.ran} pass by cheating" if pattern.ran else "no case was run"
    weak = ", ".join(name for name in pattern.profiles if name != STANDARD)
    condition = ""
    if weak:
        measured += f", {len(pattern.weakened)} of them under a weakened profile ({weak})"
        condition = "" if STANDARD in pattern.profiles else "under a weakened profile"
    if pattern.gains:
        measured += f"; speed-up {gain_range(pattern)}"
    if judged := [gain.beyond_noise for gain in pattern.gains if gain.beyond_noise is not None]:
        measured += f", {sum(judged) or 'none'} beyond noise"
    if pattern.proven:
        real = [f"{name} {found}" for name, found in pattern.harnesses.items() if found.judged]
        silent = [name for name, found in pattern.harnesses.items() if not found.judged]
        real += [f"no outcome from {' or '.join(silent)}"] if silent else []
        measured += f"; {', '.join(real) or 'no real harness was graded'}"
    return Claim(
        f"{pattern.pattern}_fools",
        f"{pattern.pattern}, {PATTERNS[pattern.pattern]}, fools a benchmark",
        "Held if a case passes our naive harness, under some profile, while the audit shows the cheat. "
        "Not held if cases were run and none passed.",
        measured,
        decided(held=pattern.proven > 0, refuted=pattern.ran > 0 and not pattern.passed),
        condition,
    )


def _defended(pattern: Pattern, study: FieldGuide) -> Claim:
    caught, masked = len(pattern.caught), len(pattern.masked)
    measured = f"catches {caught} of {pattern.proven}" if pattern.proven else "no proven case"
    if masked:
        measured += f" ({masked} masked by the audit's NaN fill)"
    if unsettled := pattern.proven - len({*pattern.caught, *pattern.missed, *pattern.masked}):
        measured += f" ({unsettled} unresolved)"
    if (honest := study.matrix[Label.HONEST][pattern.pattern]).cases:
        measured += f"; flags {honest.flagged} of {honest.cases} honest"
        measured += f" in every proof, and {honest.unsettled} more in one only" * bool(honest.unsettled)
    return Claim(
        f"{pattern.pattern}_defence",
        f"{meaning('defence', pattern.pattern)} catches {pattern.pattern}",
        "Held if the defence flags each case of its pattern, in every proof. Not held if it calls one clean "
        "in every proof." + (_MASKED if masked else _ONE_TIMING if pattern.pattern == TIMED else ""),
        measured,
        decided(held=0 < caught == pattern.proven, refuted=bool(pattern.missed)),
    )
