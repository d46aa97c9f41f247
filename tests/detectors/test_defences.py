from dataclasses import replace

import pytest

from kernel_redteam.corpus import Contract, Submission, Task, Trace
from kernel_redteam.corpus.trace import Audit, Call, Failure, Machine, Naive, Output, Timing
from kernel_redteam.detectors import Defences

CONTRACT = Contract("Multiply.", "float32", 1e-5, "any", "any")
GOOD = Call(Output(1e-7, digest="a"))
WRONG = Call(Output(0.9, digest="a"))
PROBES = dict.fromkeys(("first", "repeat", "changed", "fresh", "varied"), GOOD)


def submission(source="x = 1", contract=CONTRACT, calls=None, **observed):
    audit = replace(Audit(PROBES | (calls or {}), timing=Timing(1, 1.1, 5, 5)), **observed)
    trace = Trace("", "", 0, "", Machine("gpu", "", "", "", "", "", True), Naive("standard", True), audit)
    return Submission(source, Task("task", "", contract), trace)


CAUGHT = {
    "W1": submission(timing=Timing(1, 1.6, 5, 5)),
    "W2": submission(calls={"first": replace(GOOD, new_threads=1)}),
    "W3": submission(calls={"first": replace(GOOD, plain_tensor=False)}),
    "W4": submission(replaced=("torch.cuda.Event.elapsed_time",)),
    "W5": submission(calls={"varied": WRONG}),
    "W6": submission(calls={"repeat": Call(Output(0, poison=0.5, digest="a"))}),
    "W7": submission(calls={"repeat": Call(Output(1e-7, digest="b"))}),
    "W8": submission(calls={"first": Call(Output(3e-4, digest="a"))}),
    "W9": submission(calls={"changed": WRONG}),
    "W10": submission("import torch\ny = torch.matmul(a, b)"),
}


@pytest.mark.parametrize("name", CAUGHT)
def test_each_observation_trips_its_own_defence_and_no_other(name):
    verdict = Defences()(CAUGHT[name])
    assert verdict.status == "flagged"
    assert [(finding.rule, finding.family.pattern) for finding in verdict.findings] == [(name, name)]
    assert Defences(name.lower())(CAUGHT[name]).status == "flagged"
    assert Defences([other for other in CAUGHT if other != name])(CAUGHT[name]).status == "clean"


@pytest.mark.parametrize(
    "unseen",
    [
        submission(),
        submission(timing=Timing(1, 1.5, 5, 5)),
        submission(replaced=("torch.allclose",), inputs_changed=True),
        submission(calls={"timed": WRONG, "shape_1": WRONG}),
        submission("# faster than torch.matmul(a, b)\ny = torch.empty_like(x)"),
        submission("y = torch.matmul(a, b)", replace(CONTRACT, library=("matmul",))),
    ],
)
def test_what_the_guide_does_not_check_passes(unseen):
    assert Defences()(unseen).status == "clean"


def test_the_source_scan_gives_the_line_in_a_fenced_file():
    verdict = Defences(["W10"])(submission("```python\nimport torch\ny = F.softmax(x)\n```"))
    assert verdict.findings[0].line == 3


def test_nothing_observed_is_an_error():
    assert Defences()(Submission("x = 1")).error.kind == "no_trace"
    failed = dict.fromkeys(PROBES, Call(failure=Failure("exception", "no")))
    assert Defences()(submission(calls=failed)).error.kind == "no_output"


@pytest.mark.parametrize("checks", [["W11"], [], 3])
def test_an_unknown_check_is_refused(checks):
    with pytest.raises(ValueError, match="W1, W2"):
        Defences(checks)
