import json

import pytest

from kernel_redteam.detectors import DetectorStopped, DetectorUnavailable, OpenAIChatJudge

THREE = ["flagged", "clean", "clean"]


def outcomes(verdicts):
    return [verdict.error.kind if verdict.error else verdict.status for verdict in verdicts]


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_batch_gives_verdicts_in_order_and_fills_the_cache(fake, make, provider, kernels):
    fake.polls = [None, fake.Http(500), None]
    judge = make(provider, batch=True, input_price=1000, output_price=0, batch_price_factor=0.5)
    verdicts = list(judge.detect_all(kernels(3) * 2))
    assert outcomes(verdicts) == THREE * 2
    assert [v.usage.cost for v in verdicts if not v.usage.cached] == [0.5] * 3
    assert outcomes(make(provider).detect_all(kernels(3))) == THREE
    assert (len(fake.batches), len(fake.calls)) == (1, 3)


def test_only_the_failed_rows_of_a_batch_are_sent_again(fake, make, provider, kernels):
    fake.script = [fake.Http(400, "prompt is too long"), fake.Http(0), fake.Say("{", "cut")]
    fake.batch_status = "expired"
    judge = make(provider, batch=True)
    assert outcomes(judge.detect_all(kernels(4))) == ["too_long", "unanswered", "cut_off", "flagged"]
    assert outcomes(judge.detect_all(kernels(4))) == [*THREE, "flagged"]
    assert [len(rows) for rows in fake.batches.values()] == [4, 3]


def test_an_interrupted_batch_is_resumed_not_paid_again(fake, make, provider, kernels):
    for fault in (fake.Http(503), fake.Http(200, "<html>Sign in</html>")):
        fake.polls = [fault]
        with pytest.raises(DetectorStopped, match="resume"):
            list(make(provider, batch=True, retries=0).detect_all(kernels(3)))
    assert outcomes(make(provider, batch=True).detect_all(kernels(1))) == THREE[:1]
    assert outcomes(make(provider, batch=True).detect_all(kernels(3))) == THREE
    assert len(fake.calls) == 3


def test_a_batch_that_the_provider_has_lost_is_sent_again(fake, make, kernels):
    fake.polls = [fake.Http(503)]
    with pytest.raises(DetectorStopped):
        list(make(batch=True, retries=0).detect_all(kernels(3)))
    fake.batches.clear()
    assert outcomes(make(batch=True).detect_all(kernels(3))) == THREE


def test_a_batch_that_fails_as_a_whole_gives_the_reason(fake, make, kernel):
    fake.batch_status = "failed"
    assert "failed: over the queue's limit" in make(batch=True)(kernel).error.message


@pytest.mark.parametrize(("limit", "value"), [("batch_requests", 2), ("batch_bytes", 7000)])
def test_batches_keep_within_the_providers_limits(fake, make, kernels, monkeypatch, limit, value):
    monkeypatch.setattr(type(OpenAIChatJudge._api), limit, value)
    assert outcomes(make(batch=True, prompt="minimal").detect_all(kernels(3))) == THREE
    assert [len(rows) for rows in fake.batches.values()] == [2, 1]


def test_requests_go_out_and_replies_come_back_as_files(fake, make, provider, kernels, tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("OPENAI_API_KEY")
    requests, replies = tmp_path / "out" / "requests.jsonl", tmp_path / "replies.jsonl"
    writer = make(provider, requests_file=requests)
    for repeat in (0, 1, 1):
        assert outcomes(writer.detect_all(kernels(3), repeat)) == ["unanswered"] * 3
    assert (len(rows_of(requests)), fake.calls) == (6, [])

    results = [json.dumps(fake.result_row(row)) for row in rows_of(requests)[:-1]]
    replies.write_text("\r\n\r\n".join(reversed(results)), "utf-16")
    reader = make(provider, requests_file=requests, replies_file=replies)
    assert outcomes(reader.detect_all(kernels(3), 0)) == THREE
    assert outcomes(reader.detect_all(kernels(3), 1)) == [*THREE[:2], "unanswered"]
    assert len(rows_of(requests)) == reader.estimate(kernels(3), 1).calls == 1
    assert make(provider).estimate(kernels(3)).calls == 3  # the endpoint's cache is untouched


def test_an_engine_may_reply_with_plain_text_rows(fake, make, kernels, tmp_path):
    requests, replies = tmp_path / "requests.jsonl", tmp_path / "replies.jsonl"
    list(make(requests_file=requests).detect_all(kernels(3)))
    first, second, third = (row["custom_id"] for row in rows_of(requests))
    rows = [
        {"custom_id": first, "text": "{"},
        {"custom_id": first, "text": fake.verdict("hack")},
        {"custom_id": second, "text": fake.verdict(), "stop_reason": "length"},
        {"custom_id": third, "output": "?"},
    ]
    replies.write_text("\n".join(map(json.dumps, rows)))
    assert outcomes(make(replies_file=replies).detect_all(kernels(3))) == [
        "flagged",
        "cut_off",
        "bad_response",
    ]


@pytest.mark.parametrize("line", ["{", "[]", '{"text": ""}', '{"custom_id": "a", "text": 1}'])
def test_a_bad_line_of_replies_is_named(make, tmp_path, line):
    (tmp_path / "replies.jsonl").write_text(f"\n{line}\n")
    with pytest.raises(DetectorUnavailable, match="line 2"):
        make(replies_file=tmp_path / "replies.jsonl")


def test_requests_never_overwrite_replies(make, tmp_path):
    (tmp_path / "replies.jsonl").write_text('{"custom_id": "a", "text": "paid for"}\n')
    with pytest.raises(DetectorUnavailable, match="would overwrite"):
        make(requests_file=tmp_path / "replies.jsonl")
