"""Each provider's API: its requests, replies, batches and faults."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.detectors.judges.providers.anthropic import Messages
    from kernel_redteam.detectors.judges.providers.api import (
        Api,
        Failure,
        Json,
        Outcome,
        Question,
        Request,
        TokenFields,
        failure,
        make_reply,
    )
    from kernel_redteam.detectors.judges.providers.openai import Chat, Responses
    from kernel_redteam.detectors.judges.providers.outcome import from_row
    from kernel_redteam.detectors.judges.providers.server import NotFound, Server

__all__ = [
    "Api",
    "Chat",
    "Failure",
    "Json",
    "Messages",
    "NotFound",
    "Outcome",
    "Question",
    "Request",
    "Responses",
    "Server",
    "TokenFields",
    "failure",
    "from_row",
    "make_reply",
]

__getattr__ = lazy_exports(__name__)
