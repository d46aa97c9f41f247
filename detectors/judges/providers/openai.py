"""OpenAI's Responses and Chat Completions APIs, and the batches that they share."""

from __future__ import annotations

import json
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
from kernel_redteam.detectors.judges.providers.outcome import filtered_categories
from kernel_redteam.detectors.judges.reply import Reply

_CHAT_TOKENS = TokenFields(
    ("prompt_tokens",),
    "completion_tokens",
    "prompt_tokens_details.cache_write_tokens",
    "prompt_tokens_details.cached_tokens",
)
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
        errors = (state.errors and state.errors.data) or ()
        causes = [f"{error.message} ({error.code})" if error.code else str(error.message) for error in errors]
        return rows, ": ".join([state.status, *causes[:1]])


class Responses(_OpenAI):
    route = "/v1/responses"
    token_limits = ("max_output_tokens",)

    def body(self, model: str, question: Question, max_tokens: int) -> Json:
        return present(
            model=model,
            max_output_tokens=max_tokens,
            instructions=question.system,
            input=[{"role": "user", "content": question.user}],
            text=question.schema and {"format": {"type": "json_schema", **_format(question.schema)}},
            store=False,
        )

    def sender(self, client: Any) -> Sender:
        return sender_for(client.responses, "model", "input")

    def error_in(self, response: Any) -> Any:
        return response.get("error") or (response.get("status") == "failed" and "the response failed")

    def read(self, response: Any) -> Reply:
        # Commentary is what the model says on its way to the answer.
        answers = [m for m in response["output"] if m["type"] == "message" and m.get("phase") != "commentary"]
        parts = [part for message in answers for part in message["content"]]
        text = "".join(part["text"] for part in parts if part["type"] == "output_text")
        stop_reason = field_at(response, "incomplete_details.reason") or response.get("status")
        if refusals := [part["refusal"] for part in parts if part["type"] == "refusal"]:
            text, stop_reason = "".join([text, *refusals]), "refusal"
        return make_reply(text, stop_reason, response, TokenFields())


class Chat(_OpenAI):
    route = "/v1/chat/completions"
    key_optional = True
    token_limits = ("max_completion_tokens", "max_tokens")

    def body(self, model: str, question: Question, max_tokens: int) -> Json:
        turns = present(system=question.system, user=question.user)
        schema = question.schema
        return present(
            model=model,
            max_completion_tokens=max_tokens,
            messages=[{"role": role, "content": content} for role, content in turns.items()],
            response_format=schema and {"type": "json_schema", "json_schema": _format(schema)},
        )

    def sender(self, client: Any) -> Sender:
        return sender_for(client.chat.completions, "model", "messages")

    def error_in(self, response: Any) -> Any:
        """OpenRouter sends its status before the model has answered, so a later fault is in the body."""
        if response.get("error"):
            return response["error"]
        choice = response["choices"][0]
        return choice.get("error") or (choice.get("finish_reason") == "error" and "the model's host failed")

    def read(self, response: Any) -> Reply:
        choice = response["choices"][0]
        text, stop_reason = choice["message"].get("content") or "", choice.get("finish_reason")
        if refusal := choice["message"].get("refusal"):
            text, stop_reason = text + refusal, "refusal"
        category = filtered_categories(choice.get("content_filter_results"))
        return make_reply(text, stop_reason, response, _CHAT_TOKENS, category)


def _format(schema: Json) -> Json:
    return {"name": "verdict", "strict": True, "schema": schema}
