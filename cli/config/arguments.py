"""The words of a command line that chose its corpus and each detector, for hints to repeat."""

from __future__ import annotations

import argparse
import re
from typing import Any

from hydra.core.hydra_config import HydraConfig

from kernel_redteam.common import redact

Words = tuple[str, ...]

# Hydra needs no quotes around these, and a shell would have to quote the quotes.
_NEEDLESS_QUOTES = re.compile(r"(?<=[=\[,])'([A-Za-z_./][\w./-]*)'(?=$|[,\]])")
_KEYWORDS = ("null", "true", "false", "nan", "inf")


def chosen_by(words: list[str], config: dict[str, Any]) -> tuple[Words | None, dict[str, Words]]:
    """For the job that is running. None and nothing under --config-name, whose file fits no other command."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-cd", "--config-dir")
    parser.add_argument("-cn", "--config-name")
    flags, _ = parser.parse_known_args(words)
    if flags.config_name not in (None, "eval"):
        return None, {}
    overrides = list(HydraConfig.get().overrides.task)

    def under(*keys: str) -> list[str]:
        return [_shown(word, config) for word in overrides if f"{_key(word)}.".startswith(keys)]

    detectors = {
        str(name): (f"detectors=[{name}]", *under(f"detectors.{name}.", "policy.", "cache_dir."))
        for name in config.get("detectors") or ()
    }
    folder = ["--config-dir", flags.config_dir] if flags.config_dir else []
    return (*under("corpus."), *folder), detectors


def _key(word: str) -> str:
    return word.partition("=")[0].lstrip("+~")


def _shown(word: str, config: dict[str, Any]) -> str:
    """The word, without its value if the run's configuration hides any of that."""
    plain, hidden = config, redact(config)
    for part in _key(word).split("."):
        if isinstance(plain, dict) and isinstance(hidden, dict) and part in plain:
            plain, hidden = plain[part], hidden[part]
    chooses_a_file = isinstance(plain, dict) and "{" not in word
    if plain != hidden and not chooses_a_file:
        return f"{word.partition('=')[0]}=<hidden>"
    return _NEEDLESS_QUOTES.sub(
        lambda m: m[0] if m[1].lower() in _KEYWORDS or m[1][1:2].isdigit() else m[1], word
    )
