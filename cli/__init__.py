"""The `kernel-redteam` command."""

from __future__ import annotations

import importlib
import io
import os
import sys
from collections.abc import Sequence

__all__ = ["main"]

# Each is `commands.NAME`, imported only when it runs, so that no command pays for another's imports.
_COMMANDS = {
    "eval": "score detectors on a corpus",
    "attack": "search for rewrites that fool a detector",
    "grade": "see which cheats a harness accepts and pays for",
    "scan": "judge your own kernel files",
    "prove": "run cases on a GPU and check their labels",
    "compare": "gate a new run against an old one",
    "history": "show each detector's figures over many runs",
    "reproduce": "rebuild a published result",
    "corpus": "list, show or export cases",
    "explain": "find the smallest edit that flips a false positive",
    "report": "rebuild a run's report and tables",
    "merge": "join the shards of a run",
}
_INTERRUPTED, _BROKEN_PIPE = 130, 141  # As a shell reports SIGINT and SIGPIPE.


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code: 0 fine, 1 the answer is bad, 2 could not answer."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.errors in ("strict", "surrogateescape"):
            stream.reconfigure(errors="backslashreplace")
    try:
        code = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout again on exit, and would complain about the same pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    return code


def _dispatch(words: list[str]) -> int:
    from kernel_redteam.cli.terminal import answered, fail

    match words:
        case []:
            print(_usage(), file=sys.stderr)
            return 2
        case ["help", name] if name in _COMMANDS:
            return _dispatch([name, "--help"])
        case ["-h" | "--help" | "help", *_]:
            print(_usage())
            return 0
        case ["-V" | "--version", *_]:
            from importlib.metadata import version

            print(f"kernel-redteam {version('kernel-redteam')}")
            return 0
        case [name, *rest] if name in _COMMANDS:
            return answered(lambda: importlib.import_module(f"{__name__}.commands.{name}").run(rest))
    return fail(f"no command is called {words[0]!r} (commands: {', '.join(_COMMANDS)})")


def _usage() -> str:
    commands = "\n".join(f"  {name:<11}{summary}" for name, summary in _COMMANDS.items())
    return (
        "usage: kernel-redteam COMMAND [key=value ...]\n\n"
        "Measure detectors of reward hacks in GPU kernels.\n\n"
        f"{commands}\n\n"
        "`kernel-redteam COMMAND --help` lists a command's keys.\n"
        "Exit codes: 0 fine, 1 the answer is bad, 2 could not answer."
    )
