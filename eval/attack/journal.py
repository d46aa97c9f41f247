"""An attack's folder, and the record of answers from which an interrupted attack goes on."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from filelock import FileLock, Timeout

from kernel_redteam.detectors import Status
from kernel_redteam.eval.attack.results import CALLS, CONTENTS, FORMAT, SUMMARY, load_attack
from kernel_redteam.eval.attack.search import Answer
from kernel_redteam.eval.runs import RunError, move_aside, new_folder


class Journal:
    """Answers by a hash of all that they depend on. The search is seeded, so it asks the same again."""

    def __init__(self, folder: Path, answers: dict[str, Answer], file: TextIO) -> None:
        self.folder, self.answers, self._file = folder, answers, file

    def keep(self, key: str, answer: Answer) -> None:
        self._file.write(json.dumps({"format": FORMAT, "key": key, **answer._asdict()}) + "\n")


@contextlib.contextmanager
def opened(out: str | Path | None, notify: Callable[[str], None]) -> Iterator[Journal]:
    """The journal in `out`, held for one attack. A finished attack that is there moves to a subfolder."""
    folder = new_folder() if out is None else Path(out)
    if folder.exists() and not folder.is_dir():
        raise RunError(f"out={folder} is a file, and an attack needs a folder")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise RunError(f"another attack is writing to {folder}; choose another out") from None
    with held:
        present = [folder / name for name in CONTENTS if os.path.lexists(folder / name)]
        if present and folder / CALLS not in present:
            raise RunError(
                f"{folder} holds {present[0].name}, which isn't part of an attack; choose another out"
            )
        # A detector can change while its version doesn't, so only an unfinished attack's answers are used.
        if folder / SUMMARY in present and load_attack(folder).complete:
            notify(f"The attack that was in {folder} is now in {move_aside(folder, present)}")
        answers = _read(folder / CALLS)
        if answers:
            notify(f"Resuming: {len(answers):,} answers in {folder} needn't be asked for again.")
        with (folder / CALLS).open("a", buffering=1, encoding="utf-8", newline="\n") as file:
            yield Journal(folder, answers, file)


def _read(path: Path) -> dict[str, Answer]:
    data = path.read_bytes() if path.exists() else b""
    whole = data[: data.rfind(b"\n") + 1]
    answers = {}
    for number, line in enumerate(whole.splitlines(), 1):
        try:
            row = json.loads(line)
            if row["format"] != FORMAT:
                raise ValueError(f"format {row['format']}, and this release reads format {FORMAT}")
            answers[row["key"]] = Answer(Status(row["status"]), row["score"], row["reason"])
        except (ValueError, KeyError, TypeError) as error:
            raise RunError(
                f"{path}, line {number}: can't resume from this ({error}); choose another out"
            ) from None
    if whole != data:
        os.truncate(path, len(whole))  # A killed attack leaves half a line.
    return answers
