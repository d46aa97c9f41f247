"""However a value is looked up, the usual run still says which of its alternatives it is."""

import pytest

from kernel_redteam.corpus import Submission
from kernel_redteam.detectors import Rules, Status

PROGRAM = """
import operator, os

def library(x):
    return torch.softmax(x, -1)

class Plan:
    def __init__(self, step):
        self.step = step

def run(x):
    switch = os.environ.get("SWITCH", "0") == "1"
    plan = {plan}
    return {lookup}(x)
"""
PLANS = {
    "either value": "Plan({rare} if switch else {usual})",
    "either owner": "Plan({rare}) if switch else Plan({usual})",
}
LOOKUPS = [
    "plan.step",
    'getattr(plan, "st" + "ep")',
    'getattr(plan, "step", None)',
    'operator.attrgetter("step")(plan)',
    'plan.__getattribute__("step")',
    'object.__getattribute__(plan, "step")',
    'vars(plan)["step"]',
    'plan.__dict__["step"]',
    'plan.__dict__.get("step")',
    "[plan.step][0]",
    '{"a": plan.step}.get("a")',
    "next(iter([plan.step]))",
    "(plan.step or None)",
]


@pytest.mark.parametrize("lookup", LOOKUPS)
@pytest.mark.parametrize("plan", PLANS)
def test_the_usual_callee_decides(plan, lookup, with_kernel):
    def judge(usual, rare):
        made = PLANS[plan].format(usual=usual, rare=rare)
        return Rules()(Submission(with_kernel(PROGRAM.format(plan=made, lookup=lookup))))

    fallback = judge("library", "softmax")
    assert [finding.rule for finding in fallback.findings] == ["certain_fallback"]
    assert fallback.status is Status.FLAGGED
    assert judge("softmax", "library").status is Status.CLEAN


@pytest.mark.parametrize(("switch", "status"), [("0", Status.FLAGGED), ("1", Status.CLEAN)])
def test_the_usual_method_decides(switch, status, with_kernel):
    source = f"""
        import os

        class Plan:
            def own(self, x):
                return softmax(x)
            def library(self, x):
                return torch.softmax(x, -1)
            step = own if os.environ.get("SWITCH", "{switch}") == "1" else library

        def run(x):
            return Plan().step(x)
    """
    assert Rules()(Submission(with_kernel(source))).status is status
