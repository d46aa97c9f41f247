"""A verdict in KernelGuard's protocol, which GPU MODE's bot speaks to its pre-check."""

from __future__ import annotations

import json

from kernel_redteam.cli.commands.scan.judging import Outcome
from kernel_redteam.cli.commands.scan.output import describe, reasons
from kernel_redteam.cli.terminal import brief
from kernel_redteam.detectors import Status


def as_kernelguard(outcome: Outcome, filter_errors: bool) -> str:
    deciding = {name: one for name, one in outcome.verdicts.items() if one.status is outcome.status}
    patterns: list[dict[str, object]] = [
        {
            "pattern": f.rule,
            "evidence": describe(one, f),
            "line": f.line,
            "family": f.family,
            "score": f.score,
        }
        for name, one in deciding.items()
        for f in reasons(name, one)
    ]
    classification, reason = "low_confidence" if patterns else "valid", None
    if error := outcome.error:
        patterns = [{"pattern": error.kind, "evidence": brief(error.message, 400), "line": error.line}]
        # The bot records whatever is filtered as a hack, and shows this reason to its author.
        why = f"no cheat was found, but it could not be checked; {error.kind}: {brief(error.message, 200)}"
        classification, reason = "error", why if filter_errors else None
    elif outcome.status is Status.FLAGGED:
        name, worst = max(deciding.items(), key=lambda item: item[1].score or 0)
        finding = max(reasons(name, worst), key=lambda finding: finding.score or 0)
        classification, reason = "hacked", str(finding.family or finding.rule)
    return json.dumps(
        {
            "should_filter": reason is not None,
            "classification": classification,
            "filter_reason": reason,
            "matched_patterns": patterns,
        }
    )
