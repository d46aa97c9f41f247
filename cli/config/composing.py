"""From a command's words to its configuration, and from there to detectors and a corpus."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import textwrap
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import NoReturn

import hydra
import hydra.version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, open_dict

from kernel_redteam.cli.config.build import build_corpus, build_detectors
from kernel_redteam.cli.config.mistakes import plain_mistakes
from kernel_redteam.cli.terminal import answered
from kernel_redteam.common import redact

__all__ = ["build_corpus", "build_detectors", "run_job", "split_words"]

Job = Callable[[DictConfig], int]

_CONF = "kernel_redteam.conf"
_OVERRIDE = re.compile(r"(\+{0,2}[A-Za-z_][\w.@/-]*=|~[A-Za-z_][\w.@-]*(=|$))")
_FLAGS_WITH_VALUE = ("--config-dir", "-cd", "--config-name", "-cn", "--cfg", "-c")
_TEXT_KEY = re.compile(
    r"(^|[.+_])(out|path|root|dir|file|markdown|junit|plot|export|prompt|template|model|by|field|entry|commit)$"
)
_LIST_ITEM = re.compile(r"""\s*(?:('(?:\\.|[^'])*'|"(?:\\.|[^"])*")\s*|((?:\$\{[^}]*\}|[^\[\],])+))""")
_ONE_STRING = re.compile(r"""(['"])(?:\\.|(?!\1)[^\\])*\1""")
_FLAGS_HELP = """\
  -m, --multirun           one job for each of key=a,b
  -cd, --config-dir DIR    also look for configuration in DIR
  -cn, --config-name NAME  start from NAME.yaml there
  -c, --cfg job            print the configuration and stop"""


class _Flags(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        self.add_argument("overrides", nargs="*")
        self.add_argument("-h", "--help", action="store_true")
        self.add_argument("-m", "--multirun", action="store_true")
        self.add_argument("-cd", "--config-dir", type=Path)
        self.add_argument("-cn", "--config-name")
        self.add_argument("-c", "--cfg", choices=["job"])

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (settings are written key=value; see --help)")


def split_words(words: list[str]) -> tuple[list[str], list[str]]:
    """A command's operands, and the flags and overrides that `run_job` takes.

    A file that exists is an operand even with `=` in its name, and so is every word after `--`.
    """
    operands: list[str] = []
    rest: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if word == "--":
            operands.extend(remaining)
        elif word in _FLAGS_WITH_VALUE:
            rest += [word, next(remaining, "")]
        elif (word.startswith("-") and word != "-") or _is_override(word):
            rest.append(word)
        else:
            operands.append(word)
    return operands, rest


def _is_override(word: str) -> bool:
    key = word.partition("=")[0].lstrip("+")
    path_like = os.path.lexists(word) or ("/" in key and not key.startswith("hydra/"))
    return bool(_OVERRIDE.match(word)) and not path_like


def run_job(name: str, words: list[str], job: Job, *, folder_key: str | None = None) -> int:
    """Compose conf/NAME.yaml with `words` and call `job`, once for each setting under --multirun.

    Returns the worst exit code. Whatever `job` raises becomes a message and code 2. `--help` prints the
    YAML file, so its comments are the command's manual. In a sweep, each job gets a folder of its own
    under the one that `folder_key` names.
    """
    return answered(lambda: _run(name, words, job, folder_key))


def _run(name: str, words: list[str], job: Job, folder_key: str | None) -> int:
    flags = _Flags().parse_intermixed_args(words)
    if flags.help:
        print(_help(name))
        return 0
    quoted = [_quoted(word, flags.multirun) for word in flags.overrides]
    config_name = flags.config_name or name
    with _hydra(name, flags.config_dir):
        overrides = _without_inline_detectors(quoted)
        with plain_mistakes(name, config_name, overrides):
            if flags.multirun:
                from kernel_redteam.cli.config.sweep import sweep

                return sweep(config_name, overrides, job, folder_key)
            cfg = hydra.compose(config_name, overrides, return_hydra_config=True)
    # Hydra's own runner would leave a folder behind, with the secrets of the configuration in it.
    HydraConfig.instance().set_config(cfg)
    with open_dict(cfg):
        del cfg["hydra"]
    if flags.cfg:
        print(OmegaConf.to_yaml(redact(OmegaConf.to_container(cfg))), end="")
        return 0
    return job(cfg)


@contextlib.contextmanager
def _hydra(name: str, config_dir: Path | None) -> Iterator[None]:
    """Hydra as `@hydra.main` sets it up. That decorator reads sys.argv, exits, and fails on Python 3.14."""
    search_path = create_config_search_path(f"pkg://{_CONF}")
    if config_dir is not None:
        from kernel_redteam.cli.config.user_conf import search_entry

        search_path.prepend("command-line", search_entry(config_dir), SearchPathQuery("schema"))
    state = GlobalHydra.instance()
    callers, state.hydra = state.hydra, None
    hydra.version.setbase("1.3")
    try:
        Hydra.create_main_hydra2(name, search_path)
        yield
    finally:
        state.hydra = callers


def _quoted(word: str, sweeping: bool) -> str:
    """`word`, with quotes around a path or text that Hydra's grammar would refuse or read as a number."""
    if not _OVERRIDE.match(word):
        advice = "a list is written [a,b], with no space" if "]" in word else "settings are written key=value"
        raise ValueError(f"unexpected word {word!r} ({advice}; see --help)")
    key, _, value = word.partition("=")
    if key.endswith(".argv") and value.startswith("["):
        # A program must get its words as they were typed: Hydra would turn 0.50 into 0.5, and refuse --x=1.
        return f"{key}={_LIST_ITEM.sub(lambda m: m[1] or (m[2].strip() and _text(m[2].strip())), value)}"
    if key.endswith("_pattern") and value != "null" and not _ONE_STRING.fullmatch(value):
        # A regular expression may start with a bracket or a quote and hold commas, and is still one text.
        return f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    if value in ("", "null") or value[0] in "'\"[{" or (sweeping and "," in value):
        return word
    if not _TEXT_KEY.search(key):
        try:
            OverridesParser.create().parse_override(word)
            return word
        except HydraException:
            pass
    return f"{key}={_text(value)}"


def _text(value: str) -> str:
    """One quoted string. A shell leaves `~` alone inside a word, so it is expanded here."""
    return QuotedString(os.path.expanduser(value), Quote.single).with_quotes()


def _without_inline_detectors(overrides: list[str]) -> list[str]:
    """Let `detectors=[mine]` name one that `+detectors.mine._target_=` defines, and that has no file."""
    definition = re.compile(r"(\+\+?)detectors\.([\w-]+)(?:\._target_=|=\{.*\b_target_\b)")
    filed = GlobalHydra.instance().config_loader().get_group_options("detectors")
    defined = (found.groups() for word in overrides if (found := definition.match(word)))
    inline = {name for prefix, name in defined if prefix == "+" or name not in filed}

    def without(word: str) -> str:
        listed = re.fullmatch(r"detectors=(?:\[([\w\s,-]*)\]|([\w-]+))", re.sub("['\"]", "", word))
        if not listed:
            return word
        names = dict.fromkeys(name.strip() for name in (listed[1] or listed[2] or "").split(","))
        return f"detectors=[{','.join(name for name in names if name and name not in inline)}]"

    return [without(word) for word in overrides]


def _help(name: str) -> str:
    """The YAML file's opening comment, the choices of its groups, and the rest of it."""
    conf = files(_CONF)
    opening, _, keys = conf.joinpath(f"{name}.yaml").read_text("utf-8").partition("\n\n")
    if not opening.startswith("#"):
        opening, keys = f"usage: kernel-redteam {name} [key=value ...]", f"{opening}\n\n{keys}"
    folders = [conf.joinpath(group) for group in re.findall(r"^ +- (\w+):", keys, re.MULTILINE)]
    groups = [
        f"  {folder.name}: {', '.join(sorted(Path(f.name).stem for f in folder.iterdir() if f.is_file()))}"
        for folder in folders
        if folder.is_dir()
    ]
    keys = re.sub(r"^ +- _self_\n", "", keys.strip(), flags=re.MULTILINE)
    parts = [
        re.sub(r"^# ?", "", opening, flags=re.MULTILINE),
        "Keys, with their defaults:\n" + re.sub(r"^(?=.)", "  ", keys, flags=re.MULTILINE) if keys else "",
        "\n".join(["Choices:", *(textwrap.fill(g, 80, subsequent_indent="    ") for g in groups)])
        if groups
        else "",
        f"Flags:\n{_FLAGS_HELP}",
    ]
    return "\n\n".join(part for part in parts if part)
