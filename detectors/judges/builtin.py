"""The judge for each provider's API."""

from kernel_redteam.detectors.judges.judge import Judge
from kernel_redteam.detectors.judges.providers import Chat, Messages, Responses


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
