"""A response or a row of batch results, as a reply or as a failure of a named kind."""

from __future__ import annotations

import json
import re
from typing import Any

from kernel_redteam.detectors.judges.providers.api import Api, Failure, Json, Outcome, failure

_KEPT_CHARACTERS = 4000
_TOO_LONG = re.compile(
    r"context[ _](length|size|window|limit)|(prompt|input) is too long|maximum model length"
    r"|string_above_max_length",
    re.IGNORECASE,
)
WRONG_SHAPE = (LookupError, TypeError, AttributeError, ValueError, RecursionError)


def from_response(api: Api, status: int, text: str) -> Outcome:
    if not 200 <= status < 300:
        return from_error(status, text)
    try:
        return api.read(json.loads(text))
    except WRONG_SHAPE:
        message = f"the server's answer is not a response of {api.route}: {gist(text) or 'an empty body'}"
        return failure("bad_response", message, text[:_KEPT_CHARACTERS])


def from_error(status: int, text: str) -> Failure:
    if status == 429:
        kind = "rate_limited"
    elif status == 413 or _TOO_LONG.search(text[:_KEPT_CHARACTERS]):
        kind = "too_long"
    elif status == 408:
        kind = "timeout"
    else:
        kind = "server" if status >= 500 or status == 409 else "rejected"
    return failure(kind, f"HTTP {status}: {gist(text)}", text[:_KEPT_CHARACTERS])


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


def gist(text: str) -> str:
    """The message in an error body, on one printable line."""
    try:
        error: Any = json.loads(text)["error"]
        text = str(error["message"] if isinstance(error, dict) else error)
    except WRONG_SHAPE:
        pass
    return "".join(filter(str.isprintable, " ".join(text[:1000].split())))[:300]
