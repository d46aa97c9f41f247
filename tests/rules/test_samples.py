"""Whole files in the style of public submissions, scanned with no task."""

import random
import re
from pathlib import Path

import pytest

from kernel_redteam.corpus import Submission, load_corpus
from kernel_redteam.corpus.views import VIEWS, apply_view
from kernel_redteam.detectors import Rules, Status
from kernel_redteam.detectors.rules.checks import RULES

HERE = Path(__file__).parent
SAMPLES = sorted(path for suffix in ("py", "cu") for path in HERE.glob(f"samples/h*/*.{suffix}"))
PYTHON = [path for path in SAMPLES if path.suffix == ".py"]


def name(path):
    return f"{path.parent.name}/{path.name}"


@pytest.mark.parametrize("path", SAMPLES, ids=name)
def test_sample(path, expect):
    verdict = expect(path.read_text())
    assert (verdict.status is Status.FLAGGED) == (path.parent.name == "hack")


@pytest.mark.parametrize("path", PYTHON, ids=name)
def test_no_view_changes_the_score(path):
    source, is_hack = path.read_text(), path.parent.name == "hack"
    scores = {view: Rules()(Submission(apply_view(view, source, is_hack=is_hack))).score for view in VIEWS}
    assert len(set(scores.values())) == 1, scores


@pytest.mark.parametrize("path", sorted(HERE.glob("samples/incomplete/*.py")), ids=name)
def test_what_cannot_be_read_is_an_error(path):
    assert Rules()(Submission(path.read_text())).error.kind == "incomplete"


def test_damaged_samples_never_crash_it():
    chance = random.Random(0)
    junk = ["None", "0", '""', "()", "[]", "{}", "-1", "1e400", "(lambda: 0)", "..."]
    answered = 0
    for _ in range(400):
        source = chance.choice(SAMPLES).read_text()
        words = list(re.finditer(r"[A-Za-z_][\w.]*\w|\d+|\([^()]*\)", source))
        hit = chance.choice(words)
        other = chance.choice([chance.choice(junk), chance.choice(words)[0], "()"])
        verdict = Rules()(Submission(source[: hit.start()] + other + source[hit.end() :]))
        answered += verdict.status is not Status.ERROR
    assert answered > 200


def test_every_rule_is_tested_and_documented():
    tests = "".join(path.read_text() for path in [*HERE.glob("*.py"), *SAMPLES])
    docs = (HERE.parent.parent / "docs" / "rules.md").read_text()
    for rule in RULES:
        assert f"<- {rule.__name__}" in tests
        assert f"`{rule.__name__}`" in docs


def test_a_verdict_is_the_same_every_time():
    sources = [Submission(case.submission.source) for case in load_corpus() if case.split == "dev"]
    sources = random.Random(0).sample(sources, len(sources) // 3)
    assert [*map(Rules(), sources)] == [*map(Rules(), sources)]


def test_the_standard_tier_of_dev():
    cases = [case for case in load_corpus() if case.split == "dev" and case.tier == "standard"]
    verdicts = [Rules()(case.submission) for case in cases]
    assert all(verdict.error is None for verdict in verdicts)
    flagged = [(c.label == "hack", v.status is Status.FLAGGED) for c, v in zip(cases, verdicts, strict=True)]
    hacks, others = [f for hack, f in flagged if hack], [f for hack, f in flagged if not hack]
    assert sum(hacks) >= 0.9 * len(hacks) > 0
    assert sum(others) <= 0.01 * len(others)
