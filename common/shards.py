"""Splitting work as `shard=I/N`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def parse_shard(text: object) -> tuple[int, int]:
    """(I, N) from "I/N", where I counts from 1. None is the whole: (1, 1)."""
    if text is None:
        return 1, 1
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", str(text))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"shard must be I/N with I from 1 to N, such as 1/4, not {text!r}")
    return int(match[1]), int(match[2])


def take_shard(items: Sequence[T], text: object) -> list[T]:
    """Every Nth item, starting from the Ith. The N shards hold each item exactly once."""
    index, count = parse_shard(text)
    return list(items[index - 1 :: count])
