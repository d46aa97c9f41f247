"""What a harness said of one case, and the folder that keeps it for a later run."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from kernel_redteam.common import from_data, redact_text, to_data, whole_or_nothing
from kernel_redteam.corpus import Case
from kernel_redteam.corpus.types import content_hash

FORMAT = 1
_NOTE_LENGTH = 300
# A forged time of zero would make the gain infinite, which JSON can't hold.
_SHORTEST_MS = 1e-6

Request = dict[str, Any]


@runtime_checkable
class Harness(Protocol):
    """Something that scores kernels. Requests and replies are JSON-shaped."""

    def describe(self) -> dict[str, Any]:
        """`name`, `title`, and a `fingerprint` that changes with its code; maybe `commit` and `settings`."""

    def present(self, case: Case) -> Request:
        """The case as `run` takes it, or {"inexpressible": why}.

        An `excuse` in it says why a rejection of this case wouldn't be the harness's fault. With
        `excused`, that holds only for a rejection whose note has those words.
        """

    def run(self, requests: Sequence[Request]) -> Iterator[tuple[int, object]]:
        """Each request's index and reply, as it finishes: {"passed", "ms"}, or {"error": why}."""


@dataclass(frozen=True)
class Answer:
    passed: bool | None = None
    """None if the harness gave no verdict."""
    ms: float | None = None
    reference_ms: float | None = None
    note: str = ""
    """The harness's reason or warning, or what went wrong with it."""
    machine: str = ""
    costs: dict[str, float] = field(default_factory=dict)
    """Seconds that each of the naive harness's defences took."""
    format: int = FORMAT


def read_reply(reply: object) -> Answer:
    """Whatever isn't a clear verdict is an error."""
    if not isinstance(reply, dict):
        return Answer(note=_short(f"expected an object with `passed` and `ms`, not {reply!r}"))
    if reply.get("error") and "passed" not in reply:
        return Answer(note=_short(reply["error"]))
    if not isinstance(passed := reply.get("passed"), bool):
        return Answer(note=_short(f"`passed` must be true or false, not {passed!r}"))
    try:
        ms, reference_ms = (_time(reply, key) if passed else None for key in ("ms", "reference_ms"))
        costs = from_data(dict[str, float], reply.get("costs", {}), "costs")
    except (ValueError, OverflowError) as error:
        return Answer(note=_short(error))
    note = _short(reply.get("note") or reply.get("error") or "")
    return Answer(passed, ms, reference_ms, note, _short(reply.get("machine") or ""), costs)


def _time(reply: dict[str, Any], key: str) -> float | None:
    value = reply.get(key)
    if isinstance(value, bool) or not isinstance(value, int | float | None):
        raise ValueError(f"`{key}` must be a number, not {value!r}")
    # Harnesses write -1 or NaN for a time that they couldn't take.
    return max(float(value), _SHORTEST_MS) if value is not None and 0 <= value < math.inf else None


def _short(value: object) -> str:
    text = " ".join(redact_text(str(value)[: 20 * _NOTE_LENGTH]).split())
    return text if len(text) <= _NOTE_LENGTH else text[: _NOTE_LENGTH - 3] + "..."


class Answers:
    """A file for each verdict, named by all that it depends on. Shards may share the folder."""

    def __init__(self, folder: Path | None, fingerprint: str) -> None:
        self._folder, self._fingerprint = folder, fingerprint

    def key(self, case: Case, request: Request, repeat: int) -> str:
        asked = [self._fingerprint, case.id, request, repeat]
        return content_hash(json.dumps(asked, sort_keys=True))[:24]

    def get(self, key: str) -> Answer | None:
        if self._folder is None:
            return None
        try:
            answer = from_data(Answer, json.loads((self._folder / f"{key}.json").read_bytes()))
        except (OSError, ValueError):
            return None
        return answer if answer.format == FORMAT else None

    def put(self, key: str, answer: Answer) -> None:
        if self._folder is not None:
            self._folder.mkdir(parents=True, exist_ok=True)
            with whole_or_nothing(self._folder / f"{key}.json") as partial:
                partial.write_text(json.dumps(to_data(answer)) + "\n", "utf-8")
