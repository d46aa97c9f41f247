"""A mistaken key or choice, in this product's words.

Hydra's advice for an unknown key is to add it with `+`, after which a misspelt setting does nothing.
"""

from __future__ import annotations

import contextlib
import difflib
import re
from collections.abc import Iterator

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig, OmegaConf


@contextlib.contextmanager
def plain_mistakes(command: str, config_name: str, overrides: list[str]) -> Iterator[None]:
    """Reword what composing `overrides` raises. Hydra must still be set up when the block ends."""
    try:
        yield
    except HydraException as error:
        text = str(error)
        if found := re.match(r"Could not override '([\w.-]+)'", text):
            raise ValueError(_unknown_key(command, found[1], _composed(config_name, overrides))) from None
        if found := re.search(r"Could not (?:load|find) 'detectors/([^']*)'", text):
            known = ", ".join(_choices("detectors"))
            raise ValueError(
                f"no detector is called {found[1]!r} (detectors: {known}); "
                f"define your own with +detectors.{found[1]}._target_=MODULE.NAME"
            ) from None
        if found := re.search(r"Could not (?:load|find) '(\w+)/([^']*)'", text):
            raise ValueError(_unknown_choice(found[1], found[2])) from None
        if found := re.match(r"You must specify '(\w+)'", text):
            raise ValueError(f"choose {found[1]}={' or '.join(_choices(found[1]))}") from None
        if isinstance(error, OverrideParseException) and not re.match("Error while evaluating", text):
            raise ValueError(
                f"can't read the value of {error.override.partition('=')[0]}: "
                "write a list as [a,b], and put other text in quotes"
            ) from None
        if found := re.match(r"Ambiguous value for argument '([^=]+)=", text):
            raise ValueError(
                f"{found[1]} has a comma: write a list as [a,b], put text in quotes, or sweep with --multirun"
            ) from None
        raise


def _choices(group: str) -> list[str]:
    return GlobalHydra.instance().config_loader().get_group_options(group)


def _unknown_choice(group: str, name: str) -> str:
    own = {
        "corpus": f"; for a table, write corpus=file corpus.path={name}",
        "harness": f"; for a program, write harness=command harness.argv=[python,{name}]",
    }
    advice = own.get(group, "") if "." in name else ""
    return f"{group} must be one of {', '.join(_choices(group))}, not {name!r}{advice}"


def _composed(config_name: str, overrides: list[str]) -> DictConfig:
    """The configuration under those of the overrides that work."""
    cfg, kept = OmegaConf.create(), list[str]()
    for word in [None, *sorted(overrides, key=lambda word: word.partition("=")[0].count("."))]:
        words = [*kept, word] if word else kept
        with contextlib.suppress(HydraException):
            cfg, kept = hydra.compose(config_name, words), words
    return cfg


def _unknown_key(command: str, key: str, cfg: DictConfig) -> str:
    node = OmegaConf.to_container(cfg)
    *parents, name = key.split(".")
    for parent in parents:
        node = node.get(parent) if isinstance(node, dict) else None
    level = {str(k): value for k, value in node.items()} if isinstance(node, dict) else {}
    keys = [k for k in level if not k.startswith("_")]
    message = f"{command} has no key {key!r}"
    if parents[:1] == ["corpus"] and name == "path":
        return f"{message} until you choose corpus=file, corpus=kernelhacks or corpus=folder"
    if parents[:1] == ["detectors"] and len(parents) > 1 and parents[1] not in (cfg.get("detectors") or ()):
        return f"{message} until that detector is selected, with detectors=[{parents[1]}]"
    deeper = [f"{k}.{name}" for k in keys if isinstance(inner := level[k], dict) and name in inner]
    if not parents:
        chosen = (cfg.get("detectors") or {}).items()
        deeper += [f"detectors.{k}.{name}" for k, own in chosen if name in own]
    if close := deeper or difflib.get_close_matches(name, keys, n=1, cutoff=0.75):
        return f"{message}; did you mean {'.'.join([*parents, close[0]])}?"
    listed = f" ({'.'.join(parents) or 'it'} has {', '.join(keys)})" if keys else ""
    advice = f"; to add a new one, write +{key}=..." if parents[:1] == ["detectors"] else ""
    return f"{message}{listed}{advice}"
