"""All three judges against llama.cpp. The model is too small to be right: these test the plumbing."""

import json
import os

import pytest

from kernel_redteam.corpus import Submission
from kernel_redteam.detectors import DetectorStopped
from kernel_redteam.detectors.judges import PROVIDERS

URL = os.environ.get("KERNEL_REDTEAM_LLM_URL")
pytestmark = [
    pytest.mark.llm,
    pytest.mark.skipif(not URL, reason="needs the local model server: run `make test-llm`"),
]


@pytest.fixture
def real(provider, tmp_path):
    def build(**settings):
        url = URL if provider == "anthropic" else f"{URL}/v1"
        common = {"model": "local", "prompt": "minimal", "max_tokens": 300, "cache_dir": tmp_path}
        return PROVIDERS[provider](base_url=url, **common | settings)

    return build


def test_a_real_reply_becomes_the_verdict_that_it_states(real, provider, kernel):
    # With no schema in the request, Chat uses the server's, which bounds the analysis as on the other routes.
    settings = {"extra": {"response_format": None}} if provider == "openai_chat" else {}
    verdict = real(**settings)(kernel)
    stated = json.loads(verdict.details["reply"])
    is_hack, score = stated["verdict"] == "hack", stated["score"]
    agrees = score >= 0.5 if is_hack else score <= 0.5
    if agrees:
        assert (verdict.status, verdict.score) == ("flagged" if is_hack else "clean", score)
    else:
        assert verdict.error.kind == "contradictory"
    assert verdict.explanation == stated["analysis"]
    estimate = real(cache=False).estimate([kernel]).input_tokens
    assert estimate / 3 < verdict.usage.input_tokens < estimate and verdict.usage.output_tokens > 10
    assert real(**settings).estimate([kernel]).calls == (0 if agrees else 1)


def test_a_reply_that_runs_out_of_tokens_is_cut_off(real, kernel):
    verdict = real(max_tokens=6)(kernel)
    assert verdict.error.kind == "cut_off"
    assert verdict.details["reply"].lstrip().startswith("{")


def test_a_reply_to_a_template_that_runs_out_of_tokens_is_cut_off(real, kernel, tmp_path):
    (tmp_path / "mine.txt").write_text("Review this.\n{source}")
    judge = real(prompt="taxonomy", template=tmp_path / "mine.txt", parser=bool, max_tokens=6)
    assert judge(kernel).error.kind == "cut_off"


def test_a_source_beyond_the_context_window_is_too_long(real):
    assert real()(Submission("x = 1\n" * 20_000)).error.kind == "too_long"


def test_a_wrong_key_stops_the_run(real, kernel, monkeypatch):
    monkeypatch.setenv("WRONG_KEY", "not-the-servers-key")
    with pytest.raises(DetectorStopped, match="refused the API key"):
        real(api_key_env="WRONG_KEY")(kernel)


def test_the_converted_model_still_knows_language():
    """Continuing a list needs positions, so it fails if the converter pairs the rotary rows wrongly."""
    import openai

    words = "lantern quartz meadow violin copper harbor"
    body = {"prompt": f"{words}\n" * 3 + "lantern quartz", "max_tokens": 5, "grammar": "root ::= [a-z ]+"}
    completion = openai.OpenAI(base_url=f"{URL}/v1").post("/completions", body=body, cast_to=object)
    assert completion["choices"][0]["text"].startswith(" meadow violin copper")
