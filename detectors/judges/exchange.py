"""Requests written to a file and replies read from one, for an engine that runs elsewhere.

Both are in the provider's batch format. Neither touches the cache, since nothing shows that the replies
came from the endpoint in its keys.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from kernel_redteam.common import decode
from kernel_redteam.detectors.base import DetectorStopped, DetectorUnavailable
from kernel_redteam.detectors.judges.providers import (
    Api,
    Json,
    Outcome,
    Request,
    TokenFields,
    failure,
    from_row,
    make_reply,
)
from kernel_redteam.detectors.judges.readers import Reader
from kernel_redteam.detectors.judges.reply import Reply

FORMAT = 1
"""Of a plain row of replies, which may state it."""
_MAX_BYTES = 2_000_000_000


class FileExchange:
    def __init__(self, api: Api, reader: Reader, requests_file: str | None, replies_file: str | None) -> None:
        self._api, self._reader = api, reader
        self._requests = Path(requests_file).expanduser().resolve() if requests_file else None
        self._replies = Path(replies_file).expanduser().resolve() if replies_file else None
        if self._requests and self._requests.is_file() and not _holds_requests(self._requests):
            raise DetectorUnavailable(
                f"requests_file would overwrite {self._requests}, which holds other data"
            )
        self._outcomes: dict[str, Outcome] = {}
        for key, outcome in _read(api, self._replies) if self._replies else ():
            # The results of a second pass can be appended: the first verdict for a request stands.
            if not self.settles(key):
                self._outcomes[key] = outcome
        self._written: set[str] | None = None

    def has(self, key: str) -> bool:
        return key in self._outcomes

    def settles(self, key: str) -> bool:
        outcome = self._outcomes.get(key)
        return isinstance(outcome, Reply) and self._reader.can_read(outcome)

    def answer(self, requests: Iterable[Request]) -> dict[str, Outcome]:
        """Each request's outcome in the replies. Those with no verdict yet go to the requests file."""
        requests = list(requests)
        if self._requests:
            self._write(self._requests, [request for request in requests if not self.settles(request.key)])
            missing = failure("unanswered", f"the request is in {self._requests.name}; set replies_file next")
        else:
            missing = failure("unanswered", "replies_file has no row for it; were the settings the same?")
        return {request.key: self._outcomes.get(request.key, missing) for request in requests}

    def _write(self, path: Path, requests: list[Request]) -> None:
        """A run's first call starts the file afresh; its other views and repeats add to it."""
        mode, self._written = "w" if self._written is None else "a", self._written or set()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open(mode, encoding="utf-8", newline="\n") as file:
                for request in requests:
                    if request.key not in self._written:
                        self._written.add(request.key)
                        file.write(json.dumps(self._api.batch_row(request)) + "\n")
        except OSError as error:
            raise DetectorStopped(f"can't write requests_file: {error}") from None
        print(f"{path} holds {len(self._written)} requests", file=sys.stderr)


def _holds_requests(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            first = file.readline(50_000_000)
        row = json.loads(first) if first else {"body": None}
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(row, dict) and ("body" in row or "params" in row)


def _read(api: Api, path: Path) -> Iterator[tuple[str, Outcome]]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"larger than {_MAX_BYTES:,} bytes")
        lines = decode(path.read_bytes()).split("\n")
    except (OSError, ValueError) as error:
        raise DetectorUnavailable(f"can't read replies_file {path}: {error}") from None
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line.lstrip("\ufeff"))
            if not isinstance(row, dict) or not isinstance(row.get("custom_id"), str):
                raise ValueError("not an object with a custom_id")
            yield row["custom_id"], _outcome(api, row)
        except (ValueError, TypeError, RecursionError) as error:
            cause = f"not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
            raise DetectorUnavailable(f"replies_file {path}, line {number}: {cause}") from None


def _outcome(api: Api, row: Json) -> Outcome:
    if "text" in row:
        if row.get("format", FORMAT) != FORMAT:
            raise ValueError(f"its format is {row['format']!r:.20}, and this release reads {FORMAT}")
        return make_reply(row["text"], row.get("stop_reason"), row, TokenFields())
    return from_row(api, row)
