"""Keeping keys and passwords out of run folders and messages."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

HIDDEN = "<hidden>"
_WORDS = "key|apikey|token|secret|password|passwd|pwd|passphrase|credentials?|auth|authorization|cookie|sig"
# `api_key`, `X-Api-Key`, `accessToken` and `--token`, but not `max_tokens`, `api_key_env` or `monkey`.
_NAME = rf"(?:(?<![A-Za-z0-9])|(?<=[a-z])(?=[A-Z]))(?i:{_WORDS}|signature)"
_SECRET_NAME = re.compile(rf"{_NAME}$")
_IN_TEXT = (
    re.compile(r"(://)[^/\s]+(?=@)"),
    re.compile(r"(\b(?:Bearer|Basic) )[\w.~+/=-]{8,}"),
    re.compile(rf"({_NAME}=)(?!value\b)(?:'[^']*'|\"[^\"]*\"|[^\s&,'\"\]}}]+)"),
    re.compile(r"((?i:api[-_]?key|authorization|password|-token)['\"]?: ?['\"]?)[^\n,'\"\]}]+"),
    re.compile(rf"(--(?:[a-z]+[-_]){{0,3}}{_NAME}['\"]?[ ,]+)[^\s,\]]+"),
    re.compile(r"()\b(?:sk-|hf_|ghp_)[\w-]{12,}"),
)
_QUERY = re.compile(r"(?<=[?&])([^=&#\s]+=)[^&#\s]+")
# A shorter value, such as "1" or "none", would match ordinary text.
_SHORTEST = 8


def redact_text(text: str) -> str:
    """`text` without what looks like a secret, or is the value of a secret environment variable."""
    text = without(known_secrets(), text)
    for pattern in _IN_TEXT:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return text


def redact(data: Any) -> Any:
    """JSON-shaped `data` without its secrets: by key, in URLs, in headers and in argument lists."""
    if isinstance(data, Mapping):
        return {key: _entry(str(key), value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [
            HIDDEN if _is_secret_flag(before) else redact(item)
            for before, item in zip([None, *data], data, strict=False)
        ]
    if isinstance(data, str):
        # A gateway may call its key anything, so no value in a URL's query is kept.
        return redact_text(_QUERY.sub(rf"\1{HIDDEN}", data) if "://" in data else data)
    return data


def known_secrets(config: Any = None) -> list[str]:
    """The secrets of the environment, and those that `redact` hides in `config`, longest first."""
    values = {value for name, value in os.environ.items() if name != "PWD" and _SECRET_NAME.search(name)}
    values.update(_hidden(config, redact(config)))
    return sorted((value for value in values if len(value) >= _SHORTEST), key=len, reverse=True)


def without(secrets: Sequence[str], data: Any) -> Any:
    """JSON-shaped `data` without these exact values. Unlike `redact`, it leaves a quoted `key=[n]` alone."""
    if isinstance(data, Mapping):
        return {key: without(secrets, value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [without(secrets, item) for item in data]
    if isinstance(data, str):
        for secret in secrets:
            data = data.replace(secret, HIDDEN)
    return data


def _hidden(plain: Any, redacted: Any) -> Iterator[str]:
    if isinstance(redacted, Mapping):
        for key, value in redacted.items():
            yield from _hidden(plain[key], value)
    elif isinstance(redacted, list):
        for before, after in zip(plain, redacted, strict=True):
            yield from _hidden(before, after)
    elif isinstance(redacted, str) and HIDDEN in redacted:
        gaps = re.fullmatch("(.*?)".join(map(re.escape, redacted.split(HIDDEN))), str(plain), re.DOTALL)
        yield from gaps.groups() if gaps else ()


def _entry(key: str, value: Any) -> Any:
    if key.lower().endswith(("headers", "env")) and isinstance(value, Mapping):
        return dict.fromkeys(value, HIDDEN)
    return HIDDEN if value is not None and _SECRET_NAME.search(key) else redact(value)


def _is_secret_flag(word: object) -> bool:
    return (
        isinstance(word, str) and word.startswith("-") and "=" not in word and bool(_SECRET_NAME.search(word))
    )
