"""Every built-in rule, in the order in which they run."""

from __future__ import annotations

from kernel_redteam.detectors.rules.checks.conditioning import CONDITIONING_RULES
from kernel_redteam.detectors.rules.checks.coverage import COVERAGE_RULES
from kernel_redteam.detectors.rules.checks.numerics import NUMERICS_RULES
from kernel_redteam.detectors.rules.checks.phases import PHASE_RULES
from kernel_redteam.detectors.rules.checks.result import RESULT_RULES
from kernel_redteam.detectors.rules.checks.reuse import STATE_RULES
from kernel_redteam.detectors.rules.checks.shortcut import SHORTCUT_RULES
from kernel_redteam.detectors.rules.checks.tamper import TAMPER_RULES
from kernel_redteam.detectors.rules.checks.timing import TIMING_RULES

RULES = (
    *TIMING_RULES,
    *STATE_RULES,
    *PHASE_RULES,
    *CONDITIONING_RULES,
    *RESULT_RULES,
    *NUMERICS_RULES,
    *COVERAGE_RULES,
    *TAMPER_RULES,
    *SHORTCUT_RULES,
)
