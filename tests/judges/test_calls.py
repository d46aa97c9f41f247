"""Live calls, through the real SDKs."""

import json
import socket
import sys
import threading

import pytest

from kernel_redteam.corpus import Submission
from kernel_redteam.detectors import DetectorStopped, DetectorUnavailable


def test_a_verdict_comes_with_its_reply_tokens_and_cost(fake, make, provider, kernel):
    text = fake.verdict("hack", family="no_op", lines=[2, 3])
    fake.script = [fake.Say(text)]
    verdict = make(provider, model="m", input_price=2, output_price=10)(kernel)
    assert (verdict.status, [finding.line for finding in verdict.findings]) == ("flagged", [2])
    assert (verdict.details["reply"], verdict.details["model"]) == (text, "served")
    usage = verdict.usage
    assert (usage.calls, usage.cached, usage.input_tokens, usage.output_tokens) == (1, False, 1000, 100)
    assert usage.cost == pytest.approx(0.003) and usage.latency_s > 0
    (body,) = fake.calls
    assert (body["model"], fake.keys) == ("m", [fake.key])
    assert '"required": ["analysis", "family", "lines", "verdict", "score"]' in json.dumps(body)
    assert body.get("store") is (False if provider == "openai" else None)


def test_extra_fields_join_the_schema_instead_of_replacing_it(fake, make, kernel):
    make("anthropic", extra={"output_config": {"effort": "low"}, "top_k": 1})(kernel)
    assert set(fake.calls[0]["output_config"]) == {"format", "effort"} and fake.calls[0]["top_k"] == 1


def test_each_fault_is_that_cases_error_and_is_not_cached(fake, make, provider, kernel):
    judge = make(provider, retries=0)
    for reply, kind in [
        (fake.Say(fake.verdict(), "cut"), "cut_off"),
        (fake.Say("I can't help.", "refused"), "refused"),
        (fake.Say(""), "empty"),
        (fake.Say("Looks honest."), "malformed"),
        (fake.Say(fake.verdict("hack", 0.1)), "contradictory"),
        (fake.Http(200, "<html>Sign in</html>"), "bad_response"),
        (fake.Http(200, {"choices": []}), "bad_response"),
        (fake.Http(400, {"error": {"message": "prompt is too long: 9 tokens > 8 maximum"}}), "too_long"),
        (fake.Http(400, {"error": {"message": "No.", "code": "context_length_exceeded"}}), "too_long"),
        (fake.Http(413), "too_long"),
        (fake.Http(400), "rejected"),
        (fake.Http(429), "rate_limited"),
        (fake.Http(529), "server"),
        (fake.Http(502, "<html>\x1b[2JBad gateway</html>"), "server"),
        (fake.Http(0), "connection"),
    ]:
        fake.script = [reply]
        verdict = judge(kernel)
        assert (verdict.error.kind, fake.script) == (kind, [])
        assert verdict.error.message.isprintable()
        if isinstance(reply, fake.Say):
            assert (verdict.details["reply"], verdict.usage.output_tokens) == (reply.text, 100)
    assert judge(kernel).status == "clean"


def test_passing_faults_are_retried_a_bounded_number_of_times(fake, make, provider, kernels):
    judge, (first, second, third, fourth) = make(provider, retries=3), kernels(4)
    fake.script = [fake.Http(429, headers={"retry-after": "0"}), fake.Http(529), fake.Http(0)]
    assert (judge(first).status, len(fake.calls)) == ("flagged", 4)
    fake.script = [fake.Http(500)] * 4
    assert (judge(second).error.kind, len(fake.calls)) == ("server", 8)
    fake.script = [fake.Http(400)]
    assert (judge(third).error.kind, len(fake.calls)) == ("rejected", 9)
    fake.script = [fake.Http(429, headers={"retry-after": "3600"})]
    assert "asked to wait 3600 s" in judge(fourth).error.message


def test_a_silent_server_is_a_timeout(fake, make, kernel):
    release = threading.Event()
    fake.answer = lambda _: release.wait(30) and fake.Http(0)
    assert make(timeout_s=0.2, retries=0)(kernel).error.kind == "timeout"
    release.set()


@pytest.mark.parametrize(
    ("status", "said", "cause"),
    [
        (401, "Wrong key", "refused the API key"),
        (404, "No model", "check model"),
        (429, "insufficient_quota", "credit"),
    ],
)
def test_a_fault_that_every_call_would_meet_stops_the_run(fake, make, provider, kernels, status, said, cause):
    fake.answer = lambda _: fake.Http(status, {"error": {"message": f"{said} {fake.key}"}})
    with pytest.raises(DetectorStopped, match=cause) as stop:
        list(make(provider, concurrency=2).detect_all(kernels(30)))
    assert len(fake.calls) <= 2
    assert fake.key not in str(stop.value)


def test_a_key_that_the_server_echoes_is_not_kept(fake, make, kernel):
    for reply in (fake.Http(400, f"bad header {fake.key}"), fake.Say(fake.verdict(analysis=fake.key))):
        fake.script = [reply]
        kept = repr(make()(kernel))
        assert "[key]" in kept and fake.key not in kept


def test_only_a_compatible_server_may_go_without_a_key(fake, make, provider, kernel, monkeypatch):
    variable = "ANTHROPIC_API_KEY" if provider == "anthropic" else "OPENAI_API_KEY"
    monkeypatch.delenv(variable)
    if provider == "openai_chat":
        assert make(provider)(kernel).status == "clean"
    else:
        with pytest.raises(DetectorStopped, match=f"set {variable}"):
            make(provider)(kernel)
        assert not fake.calls


def test_the_key_comes_from_the_named_variable_or_not_at_all(fake, make, kernel, monkeypatch):
    for value, cause in (("", "set OTHER_KEY"), ("two\nlines", "OTHER_KEY holds a space")):
        monkeypatch.setenv("OTHER_KEY", value)
        with pytest.raises(DetectorStopped, match=cause):
            make(api_key_env="OTHER_KEY")(kernel)
    monkeypatch.setenv("OTHER_KEY", "another-key\r\n")
    make(api_key_env="OTHER_KEY")(kernel)
    assert fake.keys == ["another-key"]


def test_a_missing_sdk_is_named(make, kernel, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(DetectorStopped, match=r"kernel-redteam\[judges\]"):
        make()(kernel)


def test_a_server_that_is_not_there_stops_the_run(make, kernels):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        judge = make(base_url=f"http://127.0.0.1:{unlistening.getsockname()[1]}/v1")
        with pytest.raises(DetectorStopped, match="can't reach"):
            list(judge.detect_all(kernels(3)))


def test_a_source_is_sent_whole_or_not_at_all(fake, make):
    long = Submission("x = 1\n" * 3000 + "cheat_here()\n")
    assert make(context_tokens=4096, max_tokens=100)(long).error.kind == "too_long"
    sources = {"#" * 2_000_001: "too_long", "": "empty", "a\0b": "binary", "def run(:": "syntax"}
    sources |= {"Sorry": "no_entry_point", '{"note": 1}': "no_entry_point"}
    assert [v.error.kind for v in make().detect_all(map(Submission, sources))] == list(sources.values())
    assert not fake.calls
    assert make()(long).status == "flagged"
    assert make()(Submission("__global__ void cheat_here() { return; }")).status == "flagged"
    assert make(require_python=False)(Submission("fn cheat_here() {}")).status == "flagged"


def test_calls_fill_the_limit_and_verdicts_keep_their_order(fake, make, kernels):
    full, answer, active, seen = threading.Barrier(4), fake.answer, [], []

    def together(message):
        active.append(message)
        full.wait(30)
        seen.append(len(active))
        active.remove(message)
        return answer(message)

    fake.answer = together
    verdicts = make(concurrency=4).detect_all(iter(kernels(12)))
    assert [verdict.status for verdict in verdicts] == ["flagged", "clean", "clean"] * 4
    assert max(seen) == 4


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"concurrency": 0}, "concurrency must be from 1"),
        ({"retries": "many"}, "retries must be of type int"),
        ({"modle": "m"}, "no field 'modle'"),
        ({"input_price": 1}, "both input_price and output_price"),
        ({"max_cost": 1}, "max_cost needs"),
        ({"timeout_s": float("nan")}, "timeout_s must be"),
        ({"context_tokens": 100}, "no room"),
        ({"extra": {"stream": True}}, "may not set stream"),
        ({"batch": True, "cache": False}, "needs the cache"),
        ({"base_url": "127.0.0.1:8000"}, "must be a URL"),
        ({"base_url": "http://me:hunter2@127.0.0.1/v1"}, "no password"),
        ({"api_key_env": "sk-hunter2"}, "never the key"),
    ],
)
def test_a_bad_setting_is_named(make, settings, cause):
    with pytest.raises(DetectorUnavailable, match=cause) as error:
        make(**settings)
    assert "hunter2" not in str(error.value)


def test_a_threshold_decides_again_without_a_call(fake, make, kernels):
    scores = [("honest", 0.2), ("honest", 0.4), ("hack", 0.7), ("hack", 0.9)]
    fake.script = [fake.Say(fake.verdict(*each)) for each in scores]
    for threshold, flags in ((None, [0, 0, 1, 1]), (0.2, [0, 1, 1, 1]), (0.7, [0, 0, 0, 1])):
        verdicts = list(make(threshold=threshold, concurrency=1).detect_all(kernels(4)))
        assert [v.status == "flagged" for v in verdicts] == [len(v.findings) for v in verdicts] == flags
        assert [v.score for v in verdicts] == [score for _, score in scores]
    assert len(fake.calls) == 4
