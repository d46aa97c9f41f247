import json
import os
import signal
import sys
import time

import pytest

from kernel_redteam.corpus import Contract, Submission, Task
from kernel_redteam.detectors import Command, DetectorStopped, DetectorUnavailable, Finding, Verdict
from kernel_redteam.detectors.adapters.function import as_detector


def outcomes(detector, *sources):
    verdicts = detector.detect_all(map(Submission, sources))
    return [verdict.error.kind if verdict.error else (verdict.status, verdict.score) for verdict in verdicts]


def obey(submission):
    """A detector whose submissions say what it does."""
    names = {"os": os, "signal": signal, "sys": sys, "time": time, "Finding": Finding, "Verdict": Verdict}
    return eval(submission.source, names)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("True", ("flagged", 1.0)),
        ("0.2", ("clean", 0.2)),
        ("{'status': 'flagged', 'score': 0.3}", ("flagged", 0.3)),
        ("{'status': 'clean'}", ("clean", 0.0)),
        ("Verdict('flagged', 0.9, [Finding('mine')])", ("flagged", 0.9)),
        ("{'status': 'error', 'error': 'no licence'}", "reported"),
        ("None", "garbage"),
        ("'clean'", "garbage"),
        ("7", "garbage"),
        ("float('nan')", "garbage"),
        ("{'score': 0.1}", "garbage"),
        ("{'status': 'fine', 'score': 0.1}", "garbage"),
        ("{'status': 'clean', 'score': '0.1'}", "garbage"),
        ("{'status': 'clean', 'findings': [3]}", "garbage"),
        ("Verdict('clean', 0, details={'x': os})", "garbage"),
        ("1 / 0", "crash"),
        ("sys.exit(0)", "crash"),
        ("os._exit(0)", "crash"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "crash"),
    ],
)
def test_a_callable_answers_or_costs_only_its_own_case(answer, expected):
    assert outcomes(as_detector(obey), answer, "False") == [expected, ("clean", 0.0)]


def test_a_hung_callable_is_stopped():
    assert outcomes(as_detector(obey, timeout_s=1), "time.sleep(600)", "True") == ["timeout", ("flagged", 1)]


def test_parallel_answers_keep_their_order():
    sources = [f"time.sleep({0.05 * (i == 0)}) or {i / 200}" for i in range(200)]
    assert [score for _, score in outcomes(as_detector(obey, workers=3), *sources)] == [
        i / 200 for i in range(200)
    ]


def test_a_callable_prints_to_stderr(capfd):
    outcomes(as_detector(obey), "print('working') or True")
    assert capfd.readouterr() == ("", "working\n")


def test_a_callable_can_stop_the_run():
    def out_of_credit(submission):
        raise DetectorStopped("out of credit")

    with pytest.raises(DetectorStopped, match="credit"):
        outcomes(as_detector(out_of_credit), "x")


def mentions(submission, word):
    return word in submission.source


def make(word):
    return lambda submission: word in submission.source


class Mentions:
    def __init__(self, word):
        self.word = word

    def __call__(self, submission):
        return self.word in submission.source


@pytest.mark.parametrize("target", [mentions, make, Mentions])
def test_settings_reach_a_function_a_factory_or_a_class(target):
    detector = as_detector(target, word="cache")
    assert outcomes(detector, "cache", "x") == [("flagged", 1), ("clean", 0)]
    assert detector.version != as_detector(target, word="other").version


def test_a_misspelt_setting_is_refused_at_once():
    with pytest.raises(TypeError, match="word"):
        as_detector(mentions, wrod="cache")


def shell(script, **settings):
    return Command(["sh", "-c", script], **settings)


def test_a_command_gets_tidy_source_and_the_task(tmp_path):
    seen = tmp_path / "request.json"
    detector = shell(f"""cat > '{seen}'; echo loading; echo '{{"status": "flagged", "score": 0.8}}'""")
    verdict = detector(Submission("\ufeffx = 'é'\r\n", Task("t", "ref", Contract("", "float32", 1, "", ""))))

    request = json.loads(seen.read_text())
    assert (verdict.status, verdict.score) == ("flagged", 0.8)
    assert request["source"] == "x = 'é'\n"
    assert (request["task"]["source"], request["task"]["contract"]["dtype"]) == ("ref", "float32")


@pytest.mark.parametrize(
    ("fault", "kind", "cause"),
    [
        ("""echo '{"status": "clean", "score": 0}'; echo no licence >&2; exit 3""", "crash", "3: no licence"),
        ("kill -9 $$", "crash", "signal 9"),
        ("sleep 600", "timeout", "within 1 s"),
        ("exit 0", "garbage", "nothing"),
        ("echo 0", "garbage", "JSON object"),
        ("printf '\\377\\376'", "garbage", "JSON object"),
        ("""echo '{"status": "clean", "score": NaN}'; exit""", "garbage", "between 0 and 1"),
        ("yes", "garbage", "over 8 MB"),
    ],
)
def test_a_command_s_fault_costs_only_its_own_case(fault, kind, cause):
    script = f"""if grep -q bad; then {fault}; else echo '{{"status": "clean", "score": 0.1}}'; fi"""
    bad, good = shell(script, timeout_s=1 if kind == "timeout" else 30).detect_all(
        [Submission("bad"), Submission("good")]
    )
    assert (bad.error.kind, good.status) == (kind, "clean")
    assert cause in bad.error.message


def test_a_command_need_not_read_a_long_input():
    assert outcomes(shell("""echo '{"status": "clean", "score": 0}'"""), "x" * 2**20) == [("clean", 0)]


def test_a_command_that_cannot_start_is_refused_at_once():
    with pytest.raises(DetectorUnavailable, match="no-such-program"):
        Command(["no-such-program"])
    with pytest.raises(ValueError, match="list of words"):
        Command("sh -c true")
