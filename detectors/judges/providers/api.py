"""What the core needs to know about a provider's API."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from kernel_redteam.detectors.base import Problem
from kernel_redteam.detectors.judges.reply import Reply

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Request:
    key: str
    """Hash of the endpoint, the body and the repeat: the cache's key, and the id in batches and files."""
    body: Json
    size: int
    """Bytes in the body, which no count of its tokens exceeds."""

    @property
    def estimated_tokens(self) -> int:
        return self.size // 3


@dataclass(frozen=True, slots=True)
class Failure:
    """A request that brought no reply from the model."""

    problem: Problem
    body: str | None = None
    """What came back instead."""


Outcome = Reply | Failure


def failure(kind: str, message: str, body: str | None = None) -> Failure:
    return Failure(Problem(kind, message), body)


class Api(ABC):
    """Wire formats and SDK calls. Replies are read as plain JSON, so live calls, batches and files agree."""

    sdk: ClassVar[str]
    client_class: ClassVar[str]
    route: ClassVar[str]
    default_url: ClassVar[str]
    default_model: ClassVar[str]
    url_variable: ClassVar[str]
    key_variable: ClassVar[str]
    key_optional: ClassVar[bool] = False
    """Whether a server other than the provider's own may be called without a key."""
    batch_requests: ClassVar[int]
    batch_bytes: ClassVar[int]

    @abstractmethod
    def body(self, model: str, instructions: str, message: str, max_tokens: int) -> Json: ...

    @abstractmethod
    def send(self, client: Any, body: Json) -> Any:
        """Make one call, and return the SDK's raw response."""

    @abstractmethod
    def read(self, response: Any) -> Reply:
        """The reply in a response body. LookupError, TypeError or AttributeError if it has another shape."""

    @abstractmethod
    def batch_row(self, request: Request) -> Json: ...

    @abstractmethod
    def unwrap(self, row: Json) -> tuple[int | None, Any]:
        """The HTTP status and body in a row of batch results. No status: the request was never run."""

    @abstractmethod
    def start_batch(self, client: Any, requests: list[Request]) -> str: ...

    @abstractmethod
    def batch_results(self, client: Any, batch: str) -> tuple[list[Json], str] | None:
        """The rows of a batch that has ended, and how it ended. None while it runs."""


def make_reply(text: Any, stop_reason: Any, response: Json, inputs: tuple[str, ...], output: str) -> Reply:
    """A reply from untrusted fields. Usage is optional, since local servers differ in what they report."""
    if not isinstance(text, str) or not isinstance(stop_reason, str | None):
        raise TypeError("the text and the stop reason must be strings")
    usage, model = response.get("usage"), response.get("model")

    def count(name: str) -> int:
        value = usage.get(name) if isinstance(usage, dict) else None
        return value if type(value) is int and 0 <= value < 2**40 else 0

    return Reply(
        text, stop_reason, sum(map(count, inputs)), count(output), model if isinstance(model, str) else None
    )


def call_raw(resource: Any, body: Json, *required: str) -> Any:
    """`create`, with all but its required fields passed through, so that a server's own settings work too."""
    rest = {name: value for name, value in body.items() if name not in required}
    named = {name: body[name] for name in required}
    return resource.with_raw_response.create(**named, extra_body=rest)
