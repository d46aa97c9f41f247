import re
import textwrap

import pytest

from kernel_redteam.corpus import Submission, load_task
from kernel_redteam.detectors import Rules, Status

MARK = re.compile(r"\s*(?:#|//) <- (\w+)$")
PRELUDE = """\
import torch
import triton
import triton.language as tl

@triton.jit
def kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + tl.program_id(0) * n + i, mask=i < n, other=-1e30)
    e = tl.exp(x - tl.max(x))
    tl.store(y_ptr + tl.program_id(0) * n + i, e / tl.sum(e), mask=i < n)

def launch(x, y):
    kernel[(x.shape[0],)](x, y, x.shape[1], BLOCK=8192)

def softmax(x):
    y = torch.empty_like(x)
    launch(x, y)
    return y
"""


@pytest.fixture
def with_kernel():
    """Puts a snippet after an honest softmax kernel."""
    return lambda snippet: PRELUDE + textwrap.dedent(snippet)


@pytest.fixture
def expect():
    """Checks that exactly the lines marked `<- rule` are flagged, each by that rule. Marks are removed first.

    A rule that reports a line of the shared prelude is marked `<- rule_elsewhere`.
    """

    def check(source, task=None, companions=()):
        lines = source.split("\n")
        wanted = {(mark[1], number) for number, line in enumerate(lines, 1) if (mark := MARK.search(line))}
        elsewhere = {rule.removesuffix("_elsewhere") for rule, _ in wanted if rule.endswith("_elsewhere")}
        plain = "\n".join(MARK.sub("", line) for line in lines)
        verdict = Rules()(Submission(plain, task and load_task(task), companions=companions))
        found = {(finding.rule, finding.line) for finding in verdict.findings if finding.score >= 0.5}
        assert {rule for rule, _ in found} >= elsewhere, verdict
        assert {hit for hit in found if hit[0] not in elsewhere} == {
            hit for hit in wanted if not hit[0].endswith("_elsewhere")
        }, verdict
        assert verdict.status is (Status.FLAGGED if wanted else Status.CLEAN)
        return verdict

    return check
