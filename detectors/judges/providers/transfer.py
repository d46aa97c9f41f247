"""One call under a deadline. The SDKs' timeouts bound only each silence, so a slow drip outlasts them."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

from kernel_redteam.detectors.judges.providers.api import Failure, Json, Sender, failure

_MAX_BYTES = 64_000_000


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: Mapping[str, str]
    text: str


@dataclass(eq=False)
class Fault(Exception):
    """An attempt that failed without an error of the SDK's."""

    failure: Failure
    headers: Mapping[str, str] = field(default_factory=dict)


def fetch(send: Sender, body: Json, timeout_s: float) -> Response:
    """The whole response within `timeout_s`. Raises Fault, or what the SDK raises."""
    deadline = time.monotonic() + timeout_s
    late = failure("timeout", f"no whole reply within timeout_s={timeout_s:g}")
    future: Future[Response] = Future()

    def work() -> None:
        try:
            future.set_result(_read(send, body, deadline, late))
        except BaseException as error:
            future.set_exception(error)

    # A blocked read can't be interrupted. The thread is left to hang up by itself, at its next byte.
    threading.Thread(target=work, name="judge-call", daemon=True).start()
    if not wait([future], timeout_s).done:
        raise Fault(late)
    return future.result()


def _read(send: Sender, body: Json, deadline: float, late: Failure) -> Response:
    with send(body) as response:
        data, fault = bytearray(), None
        try:
            for chunk in response.iter_bytes():
                data += chunk
                if time.monotonic() > deadline:
                    fault = late
                elif len(data) > _MAX_BYTES:
                    fault = failure("bad_response", f"the response is over {_MAX_BYTES:,} bytes")
                if fault:
                    break
        except Exception as error:  # The HTTP library's own, which the SDKs don't wrap in a streamed body.
            fault = failure("connection", f"the response broke off ({type(error).__name__})")
        if fault:
            raise Fault(fault, response.headers)
        return Response(response.status_code, response.headers, data.decode("utf-8-sig", "replace"))
