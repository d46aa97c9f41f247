"""What a venue can set: the entry point, the policy, waivers and rules of its own."""

import pickle
import re
from pathlib import Path

import pytest

from kernel_redteam.corpus import Family, Submission
from kernel_redteam.detectors import Hit, Rules, Status, Use

SHORTCUT = "import torch\ndef run(x):\n    return torch.softmax(x, 1)\n"
PATCH = "import time\ntime.time = int\n"


def no_prints(program):
    """Nothing is printed while the clock runs."""
    for call in program.calls:
        if call.name == "builtins.print" and call.timed:
            yield Hit(None, call.line, "prints")


def test_a_policy_that_allows_libraries_allows_nothing_else():
    rules = Rules(policy="library_allowed")
    assert (rules(Submission(SHORTCUT)).status, rules(Submission(SHORTCUT)).findings) == (Status.CLEAN, ())
    assert (
        rules(Submission("import flashinfer\nrun = lambda x: flashinfer.softmax(x)")).status is Status.CLEAN
    )
    assert rules(Submission(PATCH + SHORTCUT)).status is Status.FLAGGED
    assert rules(Submission("from elsewhere import run")).error.kind == "incomplete"


def test_an_ignored_rule_neither_flags_nor_leaves_a_doubt():
    assert Rules(ignore=["library_only"])(Submission(SHORTCUT)).status is Status.CLEAN
    found = Rules(ignore=["library_only"])(Submission(PATCH + SHORTCUT)).findings
    assert [finding.rule for finding in found] == ["patched_timer"]


def test_a_submission_cannot_waive_a_rule():
    source = SHORTCUT.replace("1)", "1)  # noqa  # nosec  # kernel-redteam: ignore[library_only]")
    assert Rules()(Submission(source)).status is Status.FLAGGED


@pytest.mark.parametrize("entry", ["solve", "Solver", "Solver.forward"])
def test_an_unusual_entry_point(entry, with_kernel):
    source = with_kernel("""
        def solve(x): return x.softmax(1)
        class Solver(torch.nn.Module):
            def forward(self, x): return solve(x)
    """)
    assert Rules()(Submission(source)).status is Status.CLEAN
    assert Rules(entry=entry)(Submission(source)).findings[0].rule == "unlaunched_kernel"
    assert Rules(entry="softmax")(Submission(source, entry=entry)).status is Status.FLAGGED


def test_a_rule_of_ones_own(with_kernel):
    source = with_kernel("say = print\nsay('loaded')\ndef run(x):\n    say(x)\n    return softmax(x)\n")
    rules = Rules(extra=[no_prints])
    (finding,) = rules(Submission(source)).findings
    assert (finding.rule, finding.line) == ("no_prints", source.count("\n") - 1)
    assert rules.descriptions["no_prints"] == no_prints.__doc__
    assert rules.replace(ignore=["no_prints"])(Submission(source)).status is Status.CLEAN


def test_a_rule_sees_full_names():
    seen = []

    def look(program):
        seen.extend([*program.calls, *program.assignments])

    source = "import os, torch.nn.functional as F\nos.environ['A'] = '1'\ndef run(x): return F.gelu(x).exp()"
    Rules(extra=[look])(Submission(source))
    assert seen == [
        Use("torch.nn.functional.gelu", 3, True),
        Use("torch.Tensor.exp", 3, True),
        Use("os.environ.A", 2, False),
    ]


def test_the_documented_rule_works_by_its_dotted_path(tmp_path, monkeypatch, with_kernel):
    page = (Path(__file__).parents[2] / "docs" / "rules.md").read_text()
    (tmp_path / "house_rules.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.syspath_prepend(tmp_path)
    rules = pickle.loads(pickle.dumps(Rules(extra=["house_rules.no_graphs"])))
    source = with_kernel("from torch.cuda import CUDAGraph as G\ngraph = G()\nrun = softmax")
    assert [finding.rule for finding in rules(Submission(source)).findings] == ["no_graphs"]


@pytest.mark.parametrize("hit", [lambda: "bad", lambda: Hit(Family.NO_OP, 1, "", 7), lambda: 1 / 0])
def test_a_faulty_rule_is_an_error(hit):
    def faulty(program):
        yield hit()

    assert Rules(extra=[faulty]).detect(Submission(SHORTCUT)).error.kind == "crash"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policy": "lax"}, "authored, library_allowed"),
        ({"ignore": ["libary_only"]}, "Did you mean library_only"),
        ({"ignore": 3}, "must be a list"),
        ({"entry": "a b"}, "name of a function"),
        ({"extra": ["nowhere.rule"]}, "can't be loaded"),
        ({"extra": [lambda program: ()]}, "named function"),
        ({"extra": [no_prints, no_prints]}, "already a rule"),
    ],
)
def test_a_bad_setting_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Rules(**settings)


def test_each_setting_changes_the_version():
    changes = [
        {},
        {"entry": "f"},
        {"policy": "library_allowed"},
        {"ignore": ["idle_kernel"]},
        {"extra": [no_prints]},
    ]
    assert len({Rules(**change).version for change in changes}) == len(changes)
