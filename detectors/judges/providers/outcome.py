"""A response or a row of batch results, as a reply or as a failure of a named kind."""

from __future__ import annotations

import json
import re
from typing import Any

from kernel_redteam.detectors.base import Problem
from kernel_redteam.detectors.judges.providers.api import Api, Failure, Json, Outcome, failure, field_at

_KEPT_CHARACTERS = 4000
_TOO_LONG = re.compile(
    r"context[ _](length|size|window|limit)|(prompt|input) is too long|maximum model length"
    r"|string_above_max_length",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit[ _]balance|billing_(error|hard_limit|not_active|unavailable)"
    r"|spend(ing)?[ _]limit|usage_limit_exceeded|API usage limit",
    re.IGNORECASE,
)
_FILTERED = re.compile(
    r"content[ _](filter|policy|management policy)|ResponsibleAIPolicy|moderation|\bflagged\b"
    r"|(bio|cyber)_policy|policy_violation",
    re.IGNORECASE,
)
_NAMING_FIELDS = ("code", "type", "error_code", "details.error_code", "innererror.code")
_STATUS_OF_NAME = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "data_residency_mismatch": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
WRONG_SHAPE = (LookupError, TypeError, AttributeError, ValueError, RecursionError)


def from_response(api: Api, status: int, text: str) -> Outcome:
    if not 200 <= status < 300:
        return from_error(status, text)
    try:
        response = json.loads(text)
        if error := api.error_in(response):
            return from_error(None, json.dumps({"error": error}))
        return api.read(response)
    except WRONG_SHAPE:
        message = f"the server's answer is not a response of {api.route}: {gist(text) or 'an empty body'}"
        return failure("bad_response", message, text[:_KEPT_CHARACTERS])


def from_error(http_status: int | None, text: str) -> Failure:
    """An error with no status has the one that its code stands for, or else is the server's fault."""
    error = _error(text)
    names = [str(name) for path in _NAMING_FIELDS if (name := field_at(error, path)) is not None]
    status = http_status or next(filter(None, map(_status_of, names)), 500)
    # Not the whole body, which may quote the kernel: its words mustn't be able to stop a run.
    said = " ".join([*names, gist(text)])
    message = f"HTTP {status}: {gist(text)}" if http_status else f"the server reports an error: {gist(text)}"
    category = _category(error)
    if http_status in (400, 403, None) and (category or _FILTERED.search(said)):
        kind, message = "refused", message + (f" (category {category!r:.100})" if category else "")
    elif status == 402 or _NO_CREDIT.search(said):
        kind = "no_credit"
    elif status == 429:
        kind = "rate_limited"
    elif status == 413 or _TOO_LONG.search(text[:_KEPT_CHARACTERS]):
        kind = "too_long"
    elif status == 408:
        kind = "timeout"
    else:
        kind = "server" if status >= 500 or status == 409 else "rejected"
    return Failure(Problem(kind, message), text[:_KEPT_CHARACTERS], status)


def from_row(api: Api, row: Json) -> Outcome:
    try:
        status, body = api.unwrap(row)
    except WRONG_SHAPE:
        text = json.dumps(row)
        return failure(
            "bad_response", f"not a batch result of {api.route}: {gist(text)}", text[:_KEPT_CHARACTERS]
        )
    if status is None:
        return failure("unanswered", f"the request was not run: {gist(json.dumps(body))}")
    return from_response(api, status, json.dumps(body))


def filtered_categories(results: Any) -> str | None:
    """The categories that Azure's content filter acted on."""
    names = results if isinstance(results, dict) else {}
    return ", ".join(name for name, result in names.items() if field_at(result, "filtered")) or None


def gist(text: str) -> str:
    """The message in an error body, on one printable line."""
    error = _error(text)
    text = str((error.get("message") if isinstance(error, dict) else error) or text)
    return "".join(filter(str.isprintable, " ".join(text[:1000].split())))[:300]


def _error(text: str) -> Any:
    """The error in a body: under `error`, or the body itself. None if it isn't JSON."""
    try:
        body = json.loads(text)
    except WRONG_SHAPE:
        return None
    return field_at(body, "error") or body


def _status_of(name: str) -> int | None:
    return int(name) if re.fullmatch("[45][0-9][0-9]", name) else _STATUS_OF_NAME.get(name)


def _category(error: Any) -> str | None:
    """Why a filter stopped the request, as OpenRouter or Azure tells it."""
    if isinstance(reasons := field_at(error, "metadata.reasons"), list):
        return ", ".join(map(str, reasons))
    return filtered_categories(field_at(error, "innererror.content_filter_result"))
