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
