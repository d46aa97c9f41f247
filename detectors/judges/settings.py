"""A judge's settings, checked once."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from typing import Any

# What the judge is asked, and that one whole reply comes back, are not for `extra` to change.
_RESERVED = {"model", "messages", "input", "system", "instructions", "stream", "background", "n"}
_TOKEN_LIMITS = {"max_tokens", "max_output_tokens", "max_completion_tokens"}
_RANGES = {
    "max_tokens": (1, math.inf),
    "context_tokens": (1, math.inf),
    "concurrency": (1, 1000),
    "timeout_s": (0.001, 86_400),
    "retries": (0, 100),
    "max_retry_wait_s": (0, 86_400),
    "input_price": (0, math.inf),
    "output_price": (0, math.inf),
    "batch_price_factor": (0, math.inf),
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
    max_tokens: int = 8192
    context_tokens: int | None = None
    require_python: bool = True
    extra: dict[str, Any] = field(default_factory=dict)
    concurrency: int = 8
    timeout_s: float = 600.0
    retries: int = 3
    max_retry_wait_s: float = 60.0
    cache: bool = True
    cache_dir: str | None = None
    input_price: float | None = None
    output_price: float | None = None
    batch_price_factor: float = 1.0
    max_cost: float | None = None
    expected_output_tokens: int = 1000
    batch: bool = False
    poll_s: float = 30.0
    requests_file: str | None = None
    replies_file: str | None = None

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                wanted = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise ValueError(f"{name} must be {wanted}, not {value}")
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("set both input_price and output_price, or neither")
        if self.max_cost is not None and self.input_price is None:
            raise ValueError("max_cost needs input_price and output_price, each per million tokens")
        if self.context_tokens is not None and self.context_tokens <= self.max_tokens:
            raise ValueError(
                f"context_tokens leaves no room for a prompt beside max_tokens={self.max_tokens}"
            )
        if self.batch and self.uses_files:
            raise ValueError("batch=true can't be combined with requests_file or replies_file")
        if self.batch and not self.cache:
            raise ValueError("batch=true needs the cache, which remembers the batches under way")
        if reserved := sorted(self.extra.keys() & (_RESERVED | _TOKEN_LIMITS)):
            raise ValueError(f"extra may not set {', '.join(reserved)}")
        try:
            json.dumps(self.extra, allow_nan=False, sort_keys=True)
        except (TypeError, ValueError) as error:
            raise ValueError(f"extra must be JSON data: {error}") from None

    @property
    def uses_files(self) -> bool:
        return bool(self.requests_file or self.replies_file)

    def cost(self, input_tokens: int, output_tokens: int, batched: bool) -> float | None:
        if self.input_price is None or self.output_price is None:
            return None
        full = (input_tokens * self.input_price + output_tokens * self.output_price) / 1e6
        return full * self.batch_price_factor if batched else full
