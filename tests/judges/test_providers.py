"""What each provider really sends. Bodies are checked against the SDK's own types where it has them."""

import time

import pytest

from kernel_redteam.detectors import DetectorStopped, DetectorUnavailable

MESSAGES, RESPONSES, CHAT = "/v1/messages", "/v1/responses", "/v1/chat/completions"
ROUTES = {"anthropic": MESSAGES, "openai": RESPONSES, "openai_chat": CHAT}


@pytest.fixture
def answered(fake):
    """A good response of a route, with some fields replaced."""
    return lambda route, **fields: fake.Http(200, fake.wrapped(route, fake.Say(fake.verdict())) | fields)


def test_commentary_is_not_part_of_the_answer(fake, make, answered, kernels):
    from openai.types.responses import ResponseOutputMessage

    def message(phase, text):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        fields = {"id": "m", "role": "assistant", "status": "completed", "type": "message"}
        return ResponseOutputMessage(phase=phase, content=content, **fields).to_dict()

    aside, answer = message("commentary", fake.verdict()), message("final_answer", fake.verdict("hack"))
    fake.script = [answered(RESPONSES, output=[aside, answer]), answered(RESPONSES, output=[aside])]
    first, second = make("openai", concurrency=1).detect_all(kernels(2))
    assert (first.status, second.error.kind) == ("flagged", "empty")


@pytest.mark.parametrize(
    ("provider", "fields", "kind", "calls"),
    [
        ("openai", {"status": "failed", "error": {"code": "server_error", "message": "Oops"}}, "server", 2),
        ("openai", {"status": "failed", "error": None}, "server", 2),
        ("openai", {"status": "failed", "error": {"code": "rate_limit_exceeded"}}, "rate_limited", 2),
        ("openai", {"status": "failed", "error": {"code": "bio_policy", "message": "No"}}, "refused", 1),
        ("openai_chat", {"choices": None, "error": {"code": 502, "message": "Host down"}}, "server", 2),
        ("openai_chat", {"error": {"code": 429, "message": "Slow down"}}, "rate_limited", 2),
        ("openai_chat", {"error": {"code": 400, "message": "maximum context length is 9"}}, "too_long", 1),
        ("openai_chat", {"choices": [{"error": {"code": 502}, "message": {"content": "{"}}]}, "server", 2),
        ("openai_chat", {"choices": [{"finish_reason": "error", "message": {"content": ""}}]}, "server", 2),
    ],
)
def test_an_error_sent_with_status_200_is_that_error(
    fake, make, answered, kernel, provider, fields, kind, calls
):
    fake.answer = lambda _: answered(ROUTES[provider], **fields)
    assert (make(provider, retries=1)(kernel).error.kind, len(fake.calls)) == (kind, calls)
    assert make(provider, batch=True)(kernel).error.kind == kind


OPENROUTER = {
    "code": 403,
    "message": "No.",
    "metadata": {"reasons": ["hate"], "flagged_input": "spend limit"},
}
AZURE = {
    "code": "content_filter",
    "message": "The response was filtered.",
    "innererror": {"content_filter_result": {"hate": {"filtered": True}, "sexual": {"filtered": False}}},
}


@pytest.mark.parametrize(("status", "error"), [(403, OPENROUTER), (200, OPENROUTER), (400, AZURE)])
def test_a_filter_refuses_one_case_and_the_run_goes_on(fake, make, kernels, status, error):
    fake.script = [fake.Http(status, {"error": error})]
    first, second = make(concurrency=1).detect_all(kernels(2))
    assert (first.error.kind, second.status) == ("refused", "clean")
    assert first.error.message.endswith("(category 'hate')")


def test_a_refusal_has_its_category(fake, make, answered, kernel):
    from anthropic.types import RefusalStopDetails

    details = RefusalStopDetails(type="refusal", category="reasoning_extraction").to_dict()
    fake.answer = lambda _: answered(MESSAGES, stop_reason="refusal", stop_details=details)
    for verdict in (make("anthropic")(kernel), make("anthropic", batch=True)(kernel)):
        assert verdict.error.kind == "refused" and "reasoning_extraction" in verdict.error.message
        assert verdict.details["refusal_category"] == "reasoning_extraction"


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (429, {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}),
        (429, {"type": "rate_limit_error", "details": {"error_code": "contract_spend_limit_reached"}}),
        (400, {"type": "invalid_request_error", "message": "You have reached your API usage limits."}),
        (429, {"code": "project_spend_limit_exceeded", "message": "No."}),
        (200, {"code": 402, "message": "Add more."}),
    ],
)
def test_a_spend_limit_stops_the_run_at_once(fake, make, provider, kernels, status, error):
    fake.answer = lambda _: fake.Http(status, {"error": error})
    with pytest.raises(DetectorStopped, match="spend limit"):
        list(make(provider, concurrency=1).detect_all(kernels(5)))
    assert len(fake.calls) == 1


def test_a_spend_limit_inside_a_batch_stops_the_run_and_keeps_the_rest(fake, make, kernels):
    fake.script = [fake.Http(400, "Your credit balance is too low")]
    with pytest.raises(DetectorStopped, match="out of credit"):
        list(make("anthropic", batch=True).detect_all(kernels(3)))
    assert make("anthropic").estimate(kernels(3)).calls == 1


def test_a_kernel_that_an_error_quotes_cannot_stop_the_run(fake, make, kernel):
    fake.script = [fake.Http(400, {"error": {"message": "Bad field", "input": "# insufficient_quota"}})]
    assert make()(kernel).error.kind == "rejected"


def test_a_server_that_says_not_to_retry_is_obeyed(fake, make, provider, kernel):
    no = {"x-should-retry": "false"}
    broken_off = fake.Http(200, "{", no | {"content-length": 99})
    fake.script = [fake.Http(529, headers=no), fake.Http(429, headers=no), broken_off]
    kinds = [make(provider)(kernel).error.kind for _ in range(3)]
    assert (kinds, len(fake.calls)) == (["server", "rate_limited", "connection"], 3)


@pytest.mark.parametrize("status", [200, 500])
def test_a_dripping_reply_ends_at_the_timeout(fake, make, provider, kernel, status):
    fake.script = [fake.Http(status, " " * 3000, drip_s=0.02)]  # A minute, with no long silence.
    started = time.monotonic()
    assert make(provider, timeout_s=0.2, retries=0)(kernel).error.kind == "timeout"
    assert time.monotonic() - started < 30


def test_tokens_of_the_providers_prompt_cache_have_their_own_prices(fake, make, answered, provider, kernel):
    from anthropic.types import Usage
    from openai.types import CompletionUsage
    from openai.types.responses import ResponseUsage

    parts = {"cache_write_tokens": 600, "cached_tokens": 300}
    usage = {
        "anthropic": Usage(
            input_tokens=100, cache_creation_input_tokens=600, cache_read_input_tokens=300, output_tokens=0
        ),
        "openai": ResponseUsage(
            input_tokens=1000,
            input_tokens_details=parts,
            output_tokens=0,
            output_tokens_details={"reasoning_tokens": 0},
            total_tokens=1000,
        ),
        "openai_chat": CompletionUsage(
            prompt_tokens=1000, prompt_tokens_details=parts, completion_tokens=0, total_tokens=1000
        ),
    }[provider]
    fake.script = [answered(ROUTES[provider], usage=usage.to_dict())]
    prices = {"input_price": 1e6, "output_price": 0}
    verdict = make(provider, **prices)(kernel)
    assert (verdict.usage.input_tokens, verdict.details["cache_write_tokens"]) == (1000, 600)
    assert verdict.usage.cost == 100 + 600 * 1.25 + 300
    again = make(provider, cache_write_price_factor=2, cache_read_price_factor=0.1, **prices)(kernel)
    assert (again.usage.cached, again.usage.cost) == (True, 100 + 1200 + 30)


def test_a_batch_goes_in_parts_of_batch_tokens(fake, make, provider, kernels):
    each = make(provider).estimate(kernels(2)[1:]).input_tokens
    verdicts = make(provider, batch=True, batch_tokens=2 * each + 20).detect_all(kernels(5))
    assert [verdict.status for verdict in verdicts] == ["flagged", "clean", "clean", "flagged", "clean"]
    assert [len(rows) for rows in fake.batches.values()] == [2, 2, 1]


def test_a_batch_over_the_accounts_queue_is_halved_until_it_fits(fake, make, kernels):
    fake.queue_limit = 3
    assert not any(verdict.error for verdict in make("openai", batch=True).detect_all(kernels(11)))
    assert (len(fake.overflowed), len(fake.calls)) == (2, 11)
    fake.queue_limit = 0
    with pytest.raises(DetectorStopped, match="no room for even one"):
        list(make("openai", batch=True).detect_all(kernels(15)))


def limits(body):
    return {name: value for name, value in body.items() if name.startswith("max_")}


def test_the_default_limit_leaves_room_to_reason_and_fits_a_small_window(fake, make, provider, kernel):
    for settings in ({}, {"context_tokens": 16_384}, {"prompt_version": 1}):
        assert make(provider, **settings)(kernel).status == "clean"
    assert [list(limits(body).values()) for body in fake.calls] == [[32_000], [8192], [8192]]


def test_a_server_that_reads_only_max_tokens_can_be_given_it(fake, make, kernel):
    for extra in ({"max_tokens": 500}, {"max_tokens": 500, "max_completion_tokens": None}):
        judge = make(extra=extra, cache=False)
        assert (judge(kernel).status, limits(fake.calls[-1])) == ("clean", {"max_tokens": 500})
        assert judge.estimate([kernel]).output_tokens == 500


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"extra": {"max_output_tokens": None}}, "give one"),
        ({"extra": {"max_output_tokens": "9"}}, "whole number"),
        ({"extra": {"max_output_tokens": 9}, "max_tokens": 8}, "max_tokens is 8"),
        ({"extra": {"max_tokens": 9}}, "has no field max_tokens"),
    ],
)
def test_a_limit_that_the_cap_could_not_rely_on_is_refused(make, settings, cause):
    with pytest.raises(DetectorUnavailable, match=cause):
        make("openai", **settings)
