"""Language models as judges: one core, on three APIs. docs/judges.md is the manual."""

from kernel_redteam.detectors._judges._anthropic import Messages
from kernel_redteam.detectors._judges._judge import Judge
from kernel_redteam.detectors._judges._openai import Chat, Responses
from kernel_redteam.detectors._judges._reply import parse_reply

__all__ = ["PROVIDERS", "AnthropicJudge", "OpenAIChatJudge", "OpenAIJudge", "parse_reply"]


class AnthropicJudge(Judge):
    """A judge on Anthropic's Messages API."""

    _api = Messages()


class OpenAIJudge(Judge):
    """A judge on OpenAI's Responses API."""

    _api = Responses()


class OpenAIChatJudge(Judge):
    """A judge on any server that speaks OpenAI's Chat Completions API."""

    _api = Chat()


PROVIDERS = {"anthropic": AnthropicJudge, "openai": OpenAIJudge, "openai_chat": OpenAIChatJudge}
