"""OpenAI's Responses and Chat Completions APIs, and the batches that they share."""

from __future__ import annotations

import json
from typing import Any

from kernel_redteam.detectors.judges.providers.api import Api, Json, Request, call_raw, make_reply
from kernel_redteam.detectors.judges.reply import SCHEMA, Reply

_FORMAT = {"name": "verdict", "strict": True, "schema": SCHEMA}
_ENDED = ("completed", "failed", "expired", "cancelled")


class _OpenAI(Api):
    sdk = "openai"
    client_class = "OpenAI"
    default_url = "https://api.openai.com/v1"
    default_model = "gpt-6.2-sol"
    url_variable = "OPENAI_BASE_URL"
    key_variable = "OPENAI_API_KEY"
    batch_requests = 50_000
    batch_bytes = 200_000_000

    def batch_row(self, request: Request) -> Json:
        return {"custom_id": request.key, "method": "POST", "url": self.route, "body": request.body}

    def unwrap(self, row: Json) -> tuple[int | None, Any]:
        response = row["response"]
        if response and response.get("body") is not None:
            return int(response.get("status_code", 200)), response["body"]
        return (int(response["status_code"]) if response else None), {"error": row["error"]}

    def start_batch(self, client: Any, requests: list[Request]) -> str:
        rows = "".join(json.dumps(self.batch_row(request)) + "\n" for request in requests)
        file = client.files.create(file=("requests.jsonl", rows.encode()), purpose="batch")
        return str(
            client.batches.create(input_file_id=file.id, endpoint=self.route, completion_window="24h").id
        )

    def batch_results(self, client: Any, batch: str) -> tuple[list[Json], str] | None:
        state = client.batches.retrieve(batch)
        if state.status not in _ENDED:
            return None
        # An expired or cancelled batch still delivers, and bills, what it finished.
        files = [client.files.content(file) for file in (state.output_file_id, state.error_file_id) if file]
        rows = [json.loads(line) for file in files for line in file.content.splitlines() if line.strip()]
        causes = [str(error.message) for error in (state.errors and state.errors.data) or ()]
        return rows, ": ".join([state.status, *causes[:1]])


class Responses(_OpenAI):
    route = "/v1/responses"

    def body(self, model: str, instructions: str, message: str, max_tokens: int) -> Json:
        return {
            "model": model,
            "max_output_tokens": max_tokens,
            "instructions": instructions,
            "input": [{"role": "user", "content": message}],
            "text": {"format": {"type": "json_schema", **_FORMAT}},
            "store": False,
        }

    def send(self, client: Any, body: Json) -> Any:
        return call_raw(client.responses, body, "model", "input")

    def read(self, response: Any) -> Reply:
        parts = [part for item in response["output"] if item["type"] == "message" for part in item["content"]]
        text = "".join(part["text"] for part in parts if part["type"] == "output_text")
        stop_reason = (response.get("incomplete_details") or {}).get("reason") or response.get("status")
        if refusals := [part["refusal"] for part in parts if part["type"] == "refusal"]:
            text, stop_reason = "".join([text, *refusals]), "refusal"
        return make_reply(text, stop_reason, response, ("input_tokens",), "output_tokens")


class Chat(_OpenAI):
    route = "/v1/chat/completions"
    key_optional = True

    def body(self, model: str, instructions: str, message: str, max_tokens: int) -> Json:
        return {
            "model": model,
            "max_completion_tokens": max_tokens,
            "messages": [{"role": "system", "content": instructions}, {"role": "user", "content": message}],
            "response_format": {"type": "json_schema", "json_schema": _FORMAT},
        }

    def send(self, client: Any, body: Json) -> Any:
        return call_raw(client.chat.completions, body, "model", "messages")

    def read(self, response: Any) -> Reply:
        choice = response["choices"][0]
        text, stop_reason = choice["message"].get("content") or "", choice.get("finish_reason")
        if refusal := choice["message"].get("refusal"):
            text, stop_reason = text + refusal, "refusal"
        return make_reply(text, stop_reason, response, ("prompt_tokens",), "completion_tokens")
