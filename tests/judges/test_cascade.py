import pytest

from kernel_redteam.corpus import Submission
from kernel_redteam.detectors import Cascade, Detector, DetectorUnavailable, Verdict

SCORES = [Submission(f"score = {score}") for score in (0.95, 0.6, 0.0, 0.2, None)]


class Graded(Detector):
    """Gives the score that the source states, and crashes on None."""

    def __call__(self, submission):
        score = float(submission.source.split()[-1])
        return Verdict("flagged" if score >= 0.5 else "clean", score)


def settled(verdicts):
    return [(verdict.details["settled_by"], verdict.status) for verdict in verdicts]


def test_only_unclear_cases_reach_the_judge(fake, make):
    cascade = Cascade(Graded(), make())
    assert (cascade.estimate(SCORES).calls, fake.calls) == (3, [])
    judged = ("judge", "clean")
    expected = [("rules", "flagged"), judged, ("rules", "clean"), judged, judged]
    assert (settled(cascade.detect_all(SCORES)), len(fake.calls)) == (expected, 3)
    assert (settled(cascade.detect_all(SCORES, repeat=1)), len(fake.calls)) == (expected, 6)


def test_without_bounds_the_judge_sees_everything(make):
    cascade = Cascade(Graded(), make(), flagged_from=None, clean_up_to=None)
    assert settled(cascade.detect_all(SCORES)) == [("judge", "clean")] * 5


def test_a_judges_error_is_not_hidden_by_the_rules_guess(fake):
    fake.script = [fake.Say("", "cut")]
    verdict = Cascade(Graded(), {"model": "m"}, provider="openai")(SCORES[1])
    assert (verdict.error.kind, verdict.details["rules_score"], fake.calls[0]["model"]) == (
        "cut_off",
        0.6,
        "m",
    )


@pytest.mark.parametrize("setting", [{"flagged_from": 90}, {"provider": "other"}, {"judge": "openai"}])
def test_a_bad_setting_is_named(fake, setting):
    with pytest.raises(DetectorUnavailable, match=next(iter(setting))):
        Cascade(**{"rules": Graded(), "judge": {}} | setting)


class Fails(Detector):
    def __init__(self, kind):
        self.kind = kind

    def __call__(self, submission):
        return Verdict.failed(self.kind, "line 3: not followed")


@pytest.mark.parametrize("kind", ["incomplete", "timeout", "out_of_memory"])
def test_where_the_rules_gave_up_the_judge_can_flag_but_not_clear(make, kernels, kind):
    hack, other = Cascade(Fails(kind), make()).detect_all(kernels(2))
    assert (hack.status, other.error.kind, other.error.message) == ("flagged", kind, "line 3: not followed")
    assert (other.explanation, other.details["judge_score"], other.usage.calls) == ("Read.", 0.1, 1)
    assert Cascade(Fails(kind), make(), judge_may_clear=True)(kernels(2)[1]).status == "clean"


def test_with_nothing_to_judge_no_judge_is_paid(fake, make, kernel):
    cascade = Cascade(Graded(), make(), judge_may_clear=True).with_rules(lambda _: Fails("no_entry_point"))
    assert (cascade(kernel).error.kind, cascade.estimate([kernel]).calls) == ("no_entry_point", 0)
    assert not fake.calls


def test_the_cost_of_another_detector_is_unknown():
    assert Cascade(Graded(), Graded()).estimate(SCORES) is None


def test_a_settled_verdict_does_not_wait_for_later_submissions(make):
    waiting = iter(SCORES)
    assert next(Cascade(Graded(), make()).detect_all(waiting)).status == "flagged"
    assert list(waiting) == SCORES[1:]
