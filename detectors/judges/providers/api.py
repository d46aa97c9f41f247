"""What the core needs to know about a provider's API."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar

from kernel_redteam.detectors.base import Problem
from kernel_redteam.detectors.judges.reply import Reply

Json = dict[str, Any]
Sender = Callable[[Json], AbstractContextManager[Any]]
"""Makes one call, and gives the SDK's response with its body still to be read."""


@dataclass(frozen=True, slots=True)
class Question:
    """What a model is asked, in terms common to every API."""

    system: str | None
    user: str
    schema: Json | None = None


@dataclass(frozen=True, slots=True)
class TokenFields:
    """Where a response's `usage` counts each kind of token, as dotted paths."""

    inputs: tuple[str, ...] = ("input_tokens",)
    """Together they count the whole prompt, cached or not."""
    output: str = "output_tokens"
    cache_write: str = "input_tokens_details.cache_write_tokens"
    cache_read: str = "input_tokens_details.cached_tokens"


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
    status: int | None = None
    """The HTTP status that the error had, or stands for."""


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
    token_limits: ClassVar[tuple[str, ...]]
    """The names under which a server of this API may take the limit of a reply."""
    batch_requests: ClassVar[int]
    batch_bytes: ClassVar[int]

    @abstractmethod
    def body(self, model: str, question: Question, max_tokens: int) -> Json: ...

    @abstractmethod
    def sender(self, client: Any) -> Sender: ...

    def error_in(self, response: Any) -> Any:
        """The error in a body that came with a status of success, if there is one."""
        return response.get("error")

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


def make_reply(
    text: Any, stop_reason: Any, response: Json, tokens: TokenFields, refusal_category: Any = None
) -> Reply:
    """A reply from untrusted fields. Usage is optional, since local servers differ in what they report."""
    if not isinstance(text, str) or not isinstance(stop_reason, str | None):
        raise TypeError("the text and the stop reason must be strings")
    model = response.get("model")

    def count(path: str) -> int:
        value = field_at(response, f"usage.{path}")
        return value if type(value) is int and 0 <= value < 2**40 else 0

    return Reply(
        text,
        stop_reason,
        sum(map(count, tokens.inputs)),
        count(tokens.output),
        model if isinstance(model, str) else None,
        cache_write_tokens=count(tokens.cache_write),
        cache_read_tokens=count(tokens.cache_read),
        refusal_category=refusal_category if isinstance(refusal_category, str) else None,
    )


def field_at(data: Any, path: str) -> Any:
    """The value at a dotted path of untrusted JSON, or None."""
    for name in path.split("."):
        data = data.get(name) if isinstance(data, dict) else None
    return data


def sender_for(resource: Any, *required: str) -> Sender:
    """`create`, with all but its required fields passed through, so that a server's own settings work too."""
    create = resource.with_streaming_response.create

    def send(body: Json) -> Any:
        rest = {name: value for name, value in body.items() if name not in required}
        return create(**{name: body[name] for name in required}, extra_body=rest)

    return send


def present(**fields: Any) -> Json:
    """The fields that aren't None."""
    return {name: value for name, value in fields.items() if value is not None}
