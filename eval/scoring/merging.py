"""Joining shards into the run that one machine would have made."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernel_redteam.common import parse_shard
from kernel_redteam.eval.runs import DetectorInfo, Header, Run, RunError, claim, log
from kernel_redteam.eval.scoring.evaluation import finish

Row = dict[str, Any]

_MUST_MATCH = ("version", "corpus_hash", "selection_hash", "split", "policy", "views", "repeats", "slim")
# Machines may each have their own server and cache.
_LOCAL_SETTINGS = ("base_url", "cache_dir", "concurrency", "workers")


def merge(runs: Sequence[Run], out: str | Path | None, notify: Callable[[str], None]) -> Run:
    shards = _in_order(runs)
    if out is not None and Path(out).resolve() in {run.path.resolve() for run in shards}:
        raise RunError(f"out={out} is one of the shards; choose another folder")
    header = _header([run.header for run in shards])
    position = {id_: i for i, id_ in enumerate(_interleave([iter(run.cases) for run in shards]))}
    if len(position) < sum(len(run.cases) for run in shards):
        raise RunError("the shards overlap, so they come from corpora in different orders")
    _require_every_case(shards)
    _require_every_calibration_score(shards)

    def rows(name: str) -> list[Iterator[Row]]:
        paths = [run.path / name for run in shards]
        paths = [path for path in paths if name != log.CALIBRATION or path.exists()]
        return [(row for _, row in log.read_lines(path)) for path in paths]

    names = list(header.detectors)

    def order(row: Row) -> tuple[int, ...]:
        return (
            header.views.index(row["view"]),
            names.index(row["detector"]),
            row["repeat"],
            position[row["case"]],
        )

    with claim(out, notify) as folder:
        (folder / log.VERDICTS).touch()
        log.write_header(folder, replace(header, state="running"))
        log.write_lines(folder / log.CASES, _interleave(rows(log.CASES)))
        log.write_lines(folder / log.VERDICTS, heapq.merge(*rows(log.VERDICTS), key=order))
        if calibration := rows(log.CALIBRATION):
            log.write_lines(folder / log.CALIBRATION, itertools.chain(*calibration))
        if not header.slim:
            log.write_lines(folder / log.SOURCES, _interleave(rows(log.SOURCES)))
            tasks = {row["key"]: row for row in itertools.chain(*rows(log.TASKS))}
            log.write_lines(folder / log.TASKS, tasks.values())
        log.write_header(folder, header)
        return finish(folder)


def _interleave(streams: list[Iterator[Any]]) -> Iterator[Any]:
    """Undo `take_shard`."""
    return (item for items in itertools.zip_longest(*streams) for item in items if item is not None)


def _in_order(runs: Sequence[Run]) -> list[Run]:
    """Shards 1 to N of one run, each whole and present once."""
    first = runs[0]
    count = parse_shard(first.header.shard)[1]
    found: dict[int, Run] = {}
    for run in runs:
        if run.header.shard is None and len(runs) > 1:
            raise RunError(f"{run.path} is a whole run, not a shard")
        ours, theirs = _identity(first), _identity(run)
        if differing := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
            raise RunError(f"{first.path} and {run.path} aren't of one run: their {differing[0]} differs")
        index = parse_shard(run.header.shard)[0]
        if index in found:
            raise RunError(f"shard {index}/{count} is given twice: {found[index].path} and {run.path}")
        if not run.complete:
            raise RunError(f"shard {index}/{count} in {run.path} didn't finish; run it again")
        run.verify()
        found[index] = run
    if absent := count - len(found):
        missing = itertools.islice((f"{i}/{count}" for i in range(1, count + 1) if i not in found), 50)
        raise RunError(f"missing shard{'s' * (absent > 1)} {', '.join(missing)}{', ...' * (absent > 50)}")
    return [found[index] for index in sorted(found)]


def _identity(run: Run) -> dict[str, object]:
    header = run.header
    return {
        "number of shards": parse_shard(header.shard)[1],
        **{key.replace("_", " "): getattr(header, key) for key in _MUST_MATCH},
        "list of detectors": run.detectors,
        **{
            f"{what} of the detector {name}": value
            for name, info in header.detectors.items()
            for what, value in _detector_identity(info)
        },
        "configuration of a detector": _without_local(header.config.get("detectors")),
        "calibrate setting": header.config.get("calibrate"),
    }


def _detector_identity(info: DetectorInfo) -> Iterator[tuple[str, object]]:
    yield from ((f"setting {key}", value) for key, value in _without_local(info.settings).items())
    yield from ((f"module {module}", digest) for module, digest in info.code.items())
    yield "version", info.version


def _require_every_case(shards: list[Run]) -> None:
    """A shard that lost the ends of all its files alike is sound by itself, so only the whole can tell."""
    cases = (case for run in shards for case in run.cases.values())
    if log.selection_hash(cases) != shards[0].header.selection_hash:
        sizes = ", ".join(f"{run.path} has {len(run.cases):,}" for run in shards[:20])
        raise RunError(f"a shard's {log.CASES} is damaged: cases of the run are missing or changed ({sizes})")


def _require_every_calibration_score(shards: list[Run]) -> None:
    """Format 1 doesn't count them, but dealing cases in turn leaves the shards' counts within one."""
    for name in shards[0].detectors:
        counts = [len(run.calibration_scores.get(name, ())) for run in shards]
        for place, run in enumerate(shards):
            if counts[place] < max(counts[0] - 1, *counts[place:]):
                raise RunError(f"{run.path / log.CALIBRATION} is damaged: it lacks scores of {name}")


def _without_local(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {key: _without_local(value) for key, value in settings.items() if key not in _LOCAL_SETTINGS}


def _header(headers: list[Header]) -> Header:
    first = headers[0]
    counts = [header.calibration_rows for header in headers]
    return replace(
        first,
        shard=None,
        calibration_rows=None if None in counts else sum(filter(None, counts)),
        created=min(header.created for header in headers),
        config=first.config | {key: None for key in ("shard", "out") if key in first.config},
        detectors={
            name: replace(info, seconds=round(sum(h.detectors[name].seconds for h in headers), 3))
            for name, info in first.detectors.items()
        },
    )
