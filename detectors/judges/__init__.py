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
    from kernel_redteam.detectors.judges.reply import SCHEMA, parse_reply

__all__ = ["PROVIDERS", "SCHEMA", "AnthropicJudge", "OpenAIChatJudge", "OpenAIJudge", "parse_reply"]

__getattr__ = lazy_exports(__name__)
