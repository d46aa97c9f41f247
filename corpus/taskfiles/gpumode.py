"""A GPU MODE problem: `task.yml`, and the modules that it lists."""

from __future__ import annotations

import ast
import json
from pathlib import Path
from typing import Any

from kernel_redteam.common import decode
from kernel_redteam.corpus.types import Task

_REFERENCE = "reference.py"


def load_gpumode(path: Path) -> Task:
    import yaml

    try:
        manifest = yaml.safe_load(decode(path.read_bytes()))
    except yaml.YAMLError as error:
        raise ValueError(f"not valid YAML: {error}") from None
    if not isinstance(manifest, dict):
        raise ValueError("a GPU MODE task is a mapping with files, tests and benchmarks")
    files = _modules(manifest, path.parent)
    if _REFERENCE not in files:
        raise ValueError(f"files lists no {_REFERENCE}, and only tasks in Python are read")
    source = files.pop(_REFERENCE)
    ast.parse(source, _REFERENCE)
    sizes = {key: _sizes(manifest, key) for key in ("tests", "benchmarks")}
    if not any(sizes.values()):
        raise ValueError("it lists no tests and no benchmarks")
    spec = {**sizes, "multi_gpu": bool(manifest.get("multi_gpu"))}
    name = path.resolve().parent.name
    return Task(name, source, format="gpumode", files=tuple(sorted(files.items())), spec=json.dumps(spec))


def _modules(manifest: dict[str, Any], folder: Path) -> dict[str, str]:
    """The task's own Python files. The submission and the evaluator aren't among them."""
    config = manifest.get("config")
    evaluator = config.get("main", "eval.py") if isinstance(config, dict) else "eval.py"
    modules = {}
    for entry in _mappings(manifest, "files"):
        name, source = entry.get("name"), entry.get("source")
        if not isinstance(name, str) or not isinstance(source, str):
            raise ValueError(f"each entry of files needs a name and a source, and one is {entry!r:.80}")
        if source == "@SUBMISSION@" or name == evaluator or not name.endswith(".py"):
            continue
        if not name.removesuffix(".py").isidentifier():
            raise ValueError(f"files lists {name!r}, which is no module's name")
        if not (folder / source).is_file():
            raise ValueError(f"files lists {source}, which is missing")
        modules[name] = decode((folder / source).read_bytes())
    return modules


def _sizes(manifest: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """Arguments of `generate_input`."""
    sizes = _mappings(manifest, key)
    for size in sizes:
        for name, value in size.items():
            values = value if isinstance(value, list) else [value]
            if not isinstance(name, str) or not all(isinstance(v, int | float | str | None) for v in values):
                raise ValueError(f"in {key}, {name} must be a number, a word or a list of them")
    return sizes


def _mappings(manifest: dict[str, Any], key: str) -> list[dict[Any, Any]]:
    entries = manifest.get(key) or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError(f"{key} must be a list of mappings")
    return entries
