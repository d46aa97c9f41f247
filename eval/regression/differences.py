"""What differs between runs besides their verdicts: the corpus, and each detector's settings and code."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kernel_redteam.eval.runs import Header

UNSET = "unset"
# These decide how fast a verdict comes, what it costs or where it is kept, and not what it is.
_HOUSEKEEPING = re.compile(
    r"cache|cache_dir|concurrency|workers|poll_s|batch_tokens|\w+_price(_factor)?|expected_output_tokens"
    r"|_convert_|_recursive_"
)
_JUDGE_VERSION = re.compile(
    r"(rules\((?P<rules>.*?)\) .*judge\()?(?P<model>\S+) prompt=(?P<prompt>\S+) settings=\S+"
)
_CODE = "code of "


def varying_settings(detectors: Sequence[tuple[Header, str]]) -> list[dict[str, str]]:
    """For each (run, detector's name), the settings in which they aren't all alike."""
    infos = [header.detectors[name] for header, name in detectors]
    described = [_described(header, name) for header, name in detectors]
    shared = set.intersection(*map(set, described))
    configured = [dict(_flat(_section(h.config.get("detectors"), name))) for h, name in detectors]
    sources = (
        _varying([{key: value for key, value in own.items() if key in shared} for own in described]),
        [{k: v for k, v in row.items() if _stem(k) not in shared} for row in _among_recorded(configured)],
        _among_recorded([{_CODE + module: digest for module, digest in i.code.items()} for i in infos]),
    )
    rows = [own | config | code for own, config, code in zip(*sources, strict=True)]
    return rows if any(rows) else _varying([{"version": info.version} for info in infos])


def detector_differences(old: tuple[Header, str], new: tuple[Header, str]) -> list[str]:
    before, after = varying_settings([old, new])
    was, now = (header.detectors[name] for header, name in (old, new))
    # A judge's version only sums up its settings. Any other may be all that names a change.
    if was.version != now.version and not all("model" in _described(*each) for each in (old, new)):
        before["version"], after["version"] = was.version, now.version
    return in_words(before, after)


def varying_runs(headers: Sequence[Header]) -> list[dict[str, str]]:
    """For each run, the settings outside its detectors in which they aren't all alike."""
    return _varying([_run_settings(header) for header in headers])


def in_words(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """A pair of rows of what varies, as one phrase for each difference."""
    modules = [key.removeprefix(_CODE) for key in old if key.startswith(_CODE)]
    more = f" and {len(modules) - 5} more" if len(modules) > 5 else ""
    return [
        *(f"{key}: {old[key]} -> {new[key]}" for key in old if not key.startswith(_CODE)),
        *([f"code: {', '.join(modules[:5])}{more}"] if modules else []),
    ]


def _stem(key: str) -> str:
    """What a judge calls the setting that holds `key`, alone or in a cascade."""
    stem = key.removeprefix("judge.").partition(".")[0]
    return "prompt" if stem == "prompt_version" else stem


def _among_recorded(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    """A run of format 1 records no code, and one made from Python no configuration. That's no difference."""
    found = iter(_varying([row for row in rows if row]))
    return [next(found) if row else {} for row in rows]


def _varying(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    keys = dict.fromkeys(key for row in rows for key in row)
    differing = [key for key in keys if len({row.get(key, UNSET) for row in rows}) > 1]
    return [{key: row.get(key, UNSET) for key in differing} for row in rows]


def _run_settings(header: Header) -> dict[str, str]:
    config, version, digest = header.config, header.corpus_version, header.corpus_hash[:8]
    settings = {
        # By its hash and not its path, since a table that only moved is the same corpus.
        "corpus": f"version {version} ({digest})" if version else digest,
        "split": header.split,
        "tier": config.get("tier"),
        "policy": header.policy,
        "limit": config.get("limit"),
        "seed": config.get("seed") if config.get("limit") else None,
        "shard": header.shard,
        "repeats": header.repeats,
        "kernel-redteam": header.version,
    }
    return dict(_flat(settings))


def _section(config: Any, key: str) -> dict[str, Any]:
    found = config.get(key) if isinstance(config, dict) else None
    return found if isinstance(found, dict) else {}


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if _HOUSEKEEPING.fullmatch(str(key)) or value is None or value == []:
            continue
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _described(header: Header, name: str) -> dict[str, str]:
    """A detector's account of its settings. Format 1 has none, so a judge's is pieced together."""
    info = header.detectors[name]
    match = None if info.settings else _JUDGE_VERSION.fullmatch(info.version)
    if match is None:
        return info.settings
    found = {"examples": "0", "threshold": "none", "reader": "schema", "judge_may_clear": "False"}
    config = _section(header.config.get("detectors"), name)
    limit = (_section(config, "judge") or config).get("max_tokens")
    found |= {key: str(value) for key, value in {**match.groupdict(), "max_tokens": limit}.items() if value}
    return found
