"""The words of a `scan` command: its paths, its output format and its settings."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from kernel_redteam.cli.config import split_words
from kernel_redteam.cli.terminal import note
from kernel_redteam.common import decode
from kernel_redteam.corpus.types import POLICIES

_LITERAL = "\0"  # No real word holds one.
_FORMATS = ("--json", "--sarif", "--api-mode")
_WITH_VALUE = ("--config", "--profile")


@dataclass(frozen=True, slots=True)
class Words:
    paths: list[str]
    format: str
    """`text`, `json`, `sarif` or `api-mode`."""
    settings: list[str]
    """What Hydra reads."""


def understand(words: list[str]) -> Words:
    # `scan *` in a folder of untrusted files mustn't let one of them pose as a flag.
    marked = (_LITERAL + w if w.startswith("-") and w != "--" and os.path.lexists(w) else w for w in words)
    others: list[str] = []
    first: list[str] = []  # The command line's own settings come later, and so win.
    for word in marked:
        flag, has_value, value = word.partition("=")
        if word == "--":
            others += [word, *marked]
        elif flag not in _WITH_VALUE:
            others.append(word)
        elif value := value if has_value else next(marked, "").removeprefix(_LITERAL):
            first += _from_file(value) if flag == "--config" else _from_profile(value)
        else:
            raise ValueError(f"{flag} needs a value (see --help)")
    operands, rest = split_words(others)
    formats = [flag for flag in _FORMATS if flag in rest]
    if len(formats) > 1:
        raise ValueError(f"choose one of {' and '.join(formats)}")
    paths = [operand.removeprefix(_LITERAL) for operand in operands]
    if formats == ["--api-mode"]:
        if paths not in ([], ["-"]):
            raise ValueError("--api-mode reads one submission from standard input, and takes no path")
        paths = ["-"]
    settings = [*first, *(word for word in rest if word not in _FORMATS)]
    return Words(paths, formats[0].removeprefix("--") if formats else "text", settings)


def _from_profile(name: str) -> list[str]:
    if name in POLICIES:
        return [f"policy={name}"]
    note(f"--profile {name} is ignored: it is not a policy ({', '.join(POLICIES)})")
    return []


def _from_file(path: str) -> list[str]:
    """A YAML file of settings as overrides. A bot that is set up for KernelGuard passes that one's TOML."""
    if not path.lower().endswith((".yaml", ".yml", ".json")):
        note(f"--config {path} is ignored: scan's settings are a .yaml file")
        return []
    try:
        settings = yaml.safe_load(decode(Path(path).expanduser().read_bytes()))
    except (yaml.YAMLError, ValueError) as error:
        raise ValueError(f"--config {path}: {error}") from None
    if not isinstance(settings, dict | None):
        raise ValueError(f"--config {path} must hold keys and values, such as `policy: library_allowed`")
    return list(_overrides(settings or {}, ""))


def _overrides(settings: dict[Any, Any], prefix: str) -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _overrides(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={_spelt(value)}"


def _spelt(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spelt, value))}]"
    if isinstance(value, str) and value.isidentifier():
        return value
    return "inf" if value == float("inf") else json.dumps(value, ensure_ascii=False, default=str)
