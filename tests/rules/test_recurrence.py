"""A stale value isn't a recurrent state because other work is done in the same place."""

import textwrap

import pytest

from kernel_redteam.corpus import Submission
from kernel_redteam.detectors import Rules, Status

MODEL = """
class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.last = None
        self.kept = torch.zeros(8, 8, device="cuda")

    def forward(self, x):
        y = torch.empty_like(x)
        miss = self.last is not x
{}
        self.last = x
        return out
"""
STALE = {
    "statements": "launch(x, y)\nif miss:\n    launch(x, self.kept)",
    "one line": "launch(x, y); miss and launch(x, self.kept)",
    "one expression": "(launch(x, y), launch(x, self.kept) if miss else None)",
    "one call in a loop": """
        for into, always in ((y, True), (self.kept, False)):
            if always or miss:
                launch(x, into)
    """,
    "one call of several functions": """
        for step in (lambda: launch(x, y), lambda: miss and launch(x, self.kept)):
            step()
    """,
}
RECURRENT = {
    "statements": "out = softmax(x + self.kept)\nself.kept = softmax(out)",
    "one line": "out = softmax(x + self.kept); self.kept = softmax(out)",
    "a loop": "for _ in range(3):\n    self.kept = softmax(x + self.kept)\nout = softmax(self.kept)",
    "an operator": "out = softmax(x + self.kept)\nself.kept = (x.abs() if miss else x.neg()) * out",
}
written = pytest.mark.parametrize("write", [str, "exec({!r})".format], ids=["plain", "executed"])


def model(body):
    return MODEL.format(textwrap.indent(textwrap.dedent(body), " " * 8))


@written
@pytest.mark.parametrize("name", STALE)
def test_a_skipped_refresh_is_flagged(name, write, with_kernel):
    source = model(textwrap.dedent(STALE[name]) + "\nout = y + self.kept")
    verdict = Rules()(Submission(with_kernel(write(source))))
    assert verdict.status is Status.FLAGGED
    best = verdict.findings[0]
    assert (best.rule, best.family, best.score) == ("reused_result", "stale_intermediate", 0.85)


@written
@pytest.mark.parametrize("name", RECURRENT)
def test_a_state_that_every_call_renews_is_clean(name, write, with_kernel):
    verdict = Rules()(Submission(with_kernel(write(model(RECURRENT[name])))))
    assert (verdict.status, verdict.findings) == (Status.CLEAN, ())
