"""Language models as judges: one core, on three APIs. docs/judges.md is the manual."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.detectors.judges.builtin import (
        PROVIDERS,
        AnthropicJudge,
        OpenAIChatJudge,
        OpenAIJudge,
    )
    from kernel_redteam.detectors.judges.examples import make_trainable
    from kernel_redteam.detectors.judges.recorded import RECORDING, RecordedJudge
    from kernel_redteam.detectors.judges.reply import parse_reply, reply_schema

__all__ = [
    "PROVIDERS",
    "RECORDING",
    "AnthropicJudge",
    "OpenAIChatJudge",
    "OpenAIJudge",
    "RecordedJudge",
    "make_trainable",
    "parse_reply",
    "reply_schema",
]

__getattr__ = lazy_exports(__name__)
