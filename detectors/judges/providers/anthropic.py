"""Anthropic's Messages API, and its batches."""

from __future__ import annotations

from typing import Any

from kernel_redteam.detectors.judges.providers.api import (
    Api,
    Json,
    Question,
    Request,
    Sender,
    TokenFields,
    field_at,
    make_reply,
    present,
    sender_for,
)
from kernel_redteam.detectors.judges.reply import Reply

_WRITTEN, _READ = "cache_creation_input_tokens", "cache_read_input_tokens"
_TOKENS = TokenFields(("input_tokens", _WRITTEN, _READ), "output_tokens", _WRITTEN, _READ)


class Messages(Api):
    sdk = "anthropic"
    client_class = "Anthropic"
    route = "/v1/messages"
    default_url = "https://api.anthropic.com"
    default_model = "claude-sonnet-5-6"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variable = "ANTHROPIC_API_KEY"
    token_limits = ("max_tokens",)
    batch_requests = 100_000
    batch_bytes = 256_000_000

    def body(self, model: str, question: Question, max_tokens: int) -> Json:
        return present(
            model=model,
            max_tokens=max_tokens,
            system=question.system,
            messages=[{"role": "user", "content": question.user}],
            output_config=question.schema and {"format": {"type": "json_schema", "schema": question.schema}},
        )

    def sender(self, client: Any) -> Sender:
        return sender_for(client.messages, "model", "max_tokens", "messages")

    def read(self, response: Any) -> Reply:
        text = "".join(block["text"] for block in response["content"] if block["type"] == "text")
        category = field_at(response, "stop_details.category")
        return make_reply(text, response.get("stop_reason"), response, _TOKENS, category)

    def batch_row(self, request: Request) -> Json:
        return {"custom_id": request.key, "params": request.body}

    def unwrap(self, row: Json) -> tuple[int | None, Any]:
        result = row["result"]
        if result["type"] == "succeeded":
            return 200, result["message"]
        if result["type"] == "errored":
            # The row has no status, so the error's type stands for one, as in any body that holds an error.
            return 200, {"error": result["error"].get("error") or result["error"] or "errored"}
        return None, result["type"]

    def start_batch(self, client: Any, requests: list[Request]) -> str:
        return str(client.messages.batches.create(requests=[self.batch_row(r) for r in requests]).id)

    def batch_results(self, client: Any, batch: str) -> tuple[list[Json], str] | None:
        if client.messages.batches.retrieve(batch).processing_status != "ended":
            return None
        return [row.to_dict(warnings=False) for row in client.messages.batches.results(batch)], "ended"
