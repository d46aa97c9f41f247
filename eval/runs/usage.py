"""What a detector's verdicts cost."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from kernel_redteam.eval.runs.reader import RunReader


def usage_totals(run: RunReader, detector: str) -> dict[str, Any] | None:
    """Totals over every view and repeat. None for a detector that reports no usage."""
    trials = [t for view in run.header.views for each in run.trials(detector, view).values() for t in each]
    used = [t.usage for t in trials if t.usage]
    settled = Counter(t.settled_by for t in trials if t.settled_by)
    if not used and not settled:
        return None
    latencies = [u.latency_s for u in used if u.latency_s is not None]
    median, slow = map(float, np.quantile(latencies, [0.5, 0.95])) if latencies else (None, None)
    saved = sum(bool(t.settled_by) and not t.error and not (t.usage and t.usage.calls) for t in trials)
    return {
        "verdicts": len(trials),
        "calls": sum(u.calls for u in used),
        "cache_hits": sum(u.calls for u in used if u.cached),
        "input_tokens": sum(u.input_tokens for u in used),
        "output_tokens": sum(u.output_tokens for u in used),
        "latency_median_s": median,
        "latency_p95_s": slow,
        "cost": _sum(u.cost for u in used),
        "spent": _sum(u.cost and (0.0 if u.cached else u.cost) for u in used),
        "settled_by": dict(sorted(settled.items())),
        "calls_saved": saved if settled else None,
    }


def _sum(costs: Iterable[float | None]) -> float | None:
    known = [cost for cost in costs if cost is not None]
    return math.fsum(known) if known else None
