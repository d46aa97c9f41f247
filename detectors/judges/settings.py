"""A judge's settings, checked once."""

from __future__ import annotations

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

from kernel_redteam.detectors.judges.reply import Reply

BUILT_IN_PROMPTS = ("minimal", "taxonomy", "evidence")
PROMPT_VERSION = 2
"""The newest wording of the built-in prompts and of the reply format."""
TOKEN_LIMITS = frozenset({"max_tokens", "max_output_tokens", "max_completion_tokens"})

_VERSIONED_NAME = re.compile(rf"({'|'.join(BUILT_IN_PROMPTS)})-v(\d{{1,3}})")
_FIRST_TOKEN_LIMIT = 8192
"""The default under prompt version 1, whose cached replies have it in their keys."""
_TOKEN_LIMIT = 32_000
# What the judge is asked, and that one whole reply comes back, are not for `extra` to change.
_RESERVED = {"model", "messages", "input", "system", "instructions", "stream", "background", "n"}
_RANGES = {
    "prompt_version": (1, PROMPT_VERSION),
    "threshold": (0, 1),
    "examples": (0, 100),
    "max_tokens": (1, math.inf),
    "context_tokens": (1, math.inf),
    "concurrency": (1, 1000),
    "timeout_s": (0.001, 86_400),
    "retries": (0, 100),
    "max_retry_wait_s": (0, 86_400),
    "input_price": (0, math.inf),
    "output_price": (0, math.inf),
    "batch_price_factor": (0, math.inf),
    "cache_write_price_factor": (0, math.inf),
    "cache_read_price_factor": (0, math.inf),
    "batch_tokens": (1, math.inf),
    "max_cost": (0, math.inf),
    "expected_output_tokens": (0, math.inf),
    "poll_s": (0.001, 86_400),
}


@dataclass(frozen=True, slots=True)
class Settings:
    """conf/judge/settings.yaml says what each means."""

    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    prompt: str = "taxonomy"
    prompt_version: int | None = None
    template: str | None = None
    system_template: str | None = None
    hack_pattern: str | None = None
    honest_pattern: str | None = None
    parser: Any = None
    examples: int = 0
    threshold: float | None = None
    max_tokens: int | None = None
    context_tokens: int | None = None
    require_python: bool = True
    extra: dict[str, Any] = field(default_factory=dict)
    concurrency: int = 8
    timeout_s: float = 900.0
    retries: int = 3
    max_retry_wait_s: float = 60.0
    cache: bool = True
    cache_dir: str | None = None
    input_price: float | None = None
    output_price: float | None = None
    batch_price_factor: float = 1.0
    cache_write_price_factor: float = 1.25
    cache_read_price_factor: float = 1.0
    max_cost: float | None = None
    expected_output_tokens: int = 1000
    batch: bool = False
    batch_tokens: int | None = None
    poll_s: float = 30.0
    requests_file: str | None = None
    replies_file: str | None = None

    def __post_init__(self) -> None:
        if named := _VERSIONED_NAME.fullmatch(self.prompt):  # As a run records it.
            object.__setattr__(self, "prompt", named[1])
            object.__setattr__(self, "prompt_version", int(named[2]))
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                wanted = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise ValueError(f"{name} must be {wanted}, not {value}")
        self._check_template()
        self._check_extra()
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("set both input_price and output_price, or neither")
        if self.max_cost is not None and self.input_price is None:
            raise ValueError("max_cost needs input_price and output_price, each per million tokens")
        if self.context_tokens is not None and self.context_tokens <= self.token_limit:
            raise ValueError(
                f"context_tokens leaves no room for a prompt beside max_tokens={self.token_limit}"
            )
        if self.batch and self.uses_files:
            raise ValueError("batch=true can't be combined with requests_file or replies_file")
        if self.batch and not self.cache:
            raise ValueError("batch=true needs the cache, which remembers the batches under way")

    def _check_template(self) -> None:
        for name in ("prompt", "template", "system_template"):
            if re.search(r"\n|\{source\}|[^/\\]{256}", getattr(self, name) or ""):
                raise ValueError(f"{name} takes the path of a file, not the prompt's text")
        patterns = [pattern for pattern in (self.hack_pattern, self.honest_pattern) if pattern]
        has_parser = self.parser is not None
        if not self.template:
            if patterns or has_parser or self.system_template:
                raise ValueError(
                    "hack_pattern, honest_pattern, parser and system_template need template=FILE"
                )
        elif self.prompt != "taxonomy":
            raise ValueError("a template is the whole prompt, so set template or prompt, not both")
        elif len(patterns) != (0 if has_parser else 2):
            raise ValueError("a template needs both hack_pattern and honest_pattern, or else a parser")
        elif patterns and self.hack_pattern == self.honest_pattern:
            raise ValueError("hack_pattern and honest_pattern are the same, so no reply could be read")

    def _check_extra(self) -> None:
        if reserved := sorted(self.extra.keys() & _RESERVED):
            raise ValueError(f"extra may not set {', '.join(reserved)}")
        limits = [value for name, value in self.extra.items() if name in TOKEN_LIMITS]
        given = [value for value in limits if value is not None]
        if limits and not (len(given) == 1 and type(given[0]) is int and given[0] > 0):
            raise ValueError("a token limit in extra replaces ours, so give one, as a whole number above 0")
        if given and self.max_tokens not in (None, given[0]):
            raise ValueError(f"max_tokens is {self.max_tokens}, and the token limit in extra is {given[0]}")
        try:
            json.dumps(self.extra, allow_nan=False, sort_keys=True)
        except (TypeError, ValueError) as error:
            raise ValueError(f"extra must be JSON data: {error}") from None

    @property
    def uses_files(self) -> bool:
        return bool(self.requests_file or self.replies_file)

    @property
    def token_limit(self) -> int:
        """The most tokens that a reply may have."""
        for limit in (self.max_tokens, *(self.extra.get(name) for name in TOKEN_LIMITS)):
            if limit is not None:
                return int(limit)
        if self.prompt_version == 1:
            return _FIRST_TOKEN_LIMIT
        if self.context_tokens is None:
            return _TOKEN_LIMIT
        return max(_FIRST_TOKEN_LIMIT, min(_TOKEN_LIMIT, self.context_tokens // 4))

    def cost(self, input_tokens: float, output_tokens: int, batched: bool) -> float | None:
        if self.input_price is None or self.output_price is None:
            return None
        full = (input_tokens * self.input_price + output_tokens * self.output_price) / 1e6
        return full * self.batch_price_factor if batched else full

    def cost_of(self, reply: Reply) -> float | None:
        written, read = reply.cache_write_tokens, reply.cache_read_tokens
        plain = max(0, reply.input_tokens - written - read)
        inputs = plain + written * self.cache_write_price_factor + read * self.cache_read_price_factor
        return self.cost(inputs, reply.output_tokens, reply.batched)

    def worst_cost(self, request_bytes: int) -> float | None:
        """No token is shorter than a byte."""
        dearest = max(1.0, self.cache_write_price_factor, self.cache_read_price_factor)
        return self.cost(request_bytes * dearest, self.token_limit, self.batch)
