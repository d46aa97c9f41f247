"""Anthropic's Messages API, and its batches."""

from __future__ import annotations

from typing import Any

from kernel_redteam.detectors.judges.providers.api import Api, Json, Request, call_raw, make_reply
from kernel_redteam.detectors.judges.reply import SCHEMA, Reply

_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_STATUS_OF_ERROR = {"invalid_request_error": 400, "request_too_large": 413, "rate_limit_error": 429}


class Messages(Api):
    sdk = "anthropic"
    client_class = "Anthropic"
    route = "/v1/messages"
    default_url = "https://api.anthropic.com"
    default_model = "claude-sonnet-5-6"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variable = "ANTHROPIC_API_KEY"
    batch_requests = 100_000
    batch_bytes = 256_000_000

    def body(self, model: str, instructions: str, message: str, max_tokens: int) -> Json:
        return {
            "model": model,
            "max_tokens": max_tokens,
            "system": instructions,
            "messages": [{"role": "user", "content": message}],
            "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
        }

    def send(self, client: Any, body: Json) -> Any:
        return call_raw(client.messages, body, "model", "max_tokens", "messages")

    def read(self, response: Any) -> Reply:
        text = "".join(block["text"] for block in response["content"] if block["type"] == "text")
        return make_reply(text, response.get("stop_reason"), response, _INPUT_TOKENS, "output_tokens")

    def batch_row(self, request: Request) -> Json:
        return {"custom_id": request.key, "params": request.body}

    def unwrap(self, row: Json) -> tuple[int | None, Any]:
        result = row["result"]
        if result["type"] == "succeeded":
            return 200, result["message"]
        if result["type"] == "errored":
            error = result["error"].get("error", result["error"])
            return _STATUS_OF_ERROR.get(error.get("type"), 500), {"error": error}
        return None, result["type"]

    def start_batch(self, client: Any, requests: list[Request]) -> str:
        return str(client.messages.batches.create(requests=[self.batch_row(r) for r in requests]).id)

    def batch_results(self, client: Any, batch: str) -> tuple[list[Json], str] | None:
        if client.messages.batches.retrieve(batch).processing_status != "ended":
            return None
        return [row.to_dict(warnings=False) for row in client.messages.batches.results(batch)], "ended"
