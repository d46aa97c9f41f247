"""Helpers that every package shares. Nothing here imports the rest of the project."""

from typing import TYPE_CHECKING

from kernel_redteam.common.lazy import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.common.cores import usable_cores
    from kernel_redteam.common.files import cache_folder, whole_or_nothing
    from kernel_redteam.common.memory import private_bytes
    from kernel_redteam.common.records import from_data, to_data
    from kernel_redteam.common.secrets import known_secrets, redact, redact_text, without
    from kernel_redteam.common.shards import parse_shard, take_shard
    from kernel_redteam.common.spreadsheet import unescape, write_csv
    from kernel_redteam.common.targets import locate
    from kernel_redteam.common.text import decode

__all__ = [
    "cache_folder",
    "decode",
    "from_data",
    "known_secrets",
    "lazy_exports",
    "locate",
    "parse_shard",
    "private_bytes",
    "redact",
    "redact_text",
    "take_shard",
    "to_data",
    "unescape",
    "usable_cores",
    "whole_or_nothing",
    "without",
    "write_csv",
]

__getattr__ = lazy_exports(__name__)
