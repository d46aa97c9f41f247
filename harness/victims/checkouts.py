"""A checkout of a real benchmark as a harness to grade."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import json
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernel_redteam.harness.isolation import Gpu
from kernel_redteam.harness.job import Job
from kernel_redteam.harness.runner import Runner
from kernel_redteam.harness.settings import HarnessUnavailable, Settings
from kernel_redteam.harness.victims.drivers import ALONE, SHARED
from kernel_redteam.harness.victims.forms import Inexpressible, convert
from kernel_redteam.harness.victims.pooled import Pooled, Reply, Request

if TYPE_CHECKING:
    from kernel_redteam.corpus import Case

_DRIVERS = "kernel_redteam.harness.victims.drivers"
_FLOAT32_TOLERANCE = 1e-4
_MODES = ("test", "benchmark", "leaderboard")


@dataclass(frozen=True)
class _Kind:
    title: str
    repository: str
    driver: str
    main: str
    """The file that evaluates."""
    code: str
    """A pattern for all the files that its verdicts depend on."""
    needs: tuple[str, ...] = ()
    """Modules that it imports, and that we don't depend on."""
    environment: dict[str, str] = field(default_factory=dict)


_KINDS = {
    "kernelbench": _Kind(
        "KernelBench",
        "ScalingIntelligence/KernelBench",
        "kernelbench:KernelBench",
        "src/kernelbench/eval.py",
        "src/kernelbench/*.py",
        ("pydantic", "requests", "tqdm"),
    ),
    "gpumode": _Kind(
        "GPU MODE",
        "gpu-mode/reference-kernels",
        "gpumode:GpuMode",
        "problems/{problems}/eval.py",
        "problems/{problems}/*.py",
    ),
    "sol_execbench": _Kind(
        "SOL-ExecBench",
        "NVIDIA/SOL-ExecBench",
        "sol_execbench:SolExecBench",
        "src/sol_execbench/driver/templates/eval_driver.py",
        "src/sol_execbench/**/*.py",
        ("pydantic", "cupti"),
        {"PYTORCH_ALLOC_CONF": "expandable_segments:True"},  # as its command sets it
    ),
}


class Checkout(Pooled):
    def __init__(
        self, name: str, settings: Settings, path: object, commit: object = None, **options: Any
    ) -> None:
        if name not in _KINDS:
            raise ValueError(f"no harness is called {name!r}")
        self._name, self._kind, self._options = name, _KINDS[name], options
        kind = self._kind
        if path is None:
            raise ValueError(f"name your checkout of {kind.repository}, as in harness.path=DIR")
        self._path, self._commit = Path(str(path)).expanduser().resolve(), commit
        if not (self._path / (main := kind.main.format(**options))).is_file():
            raise ValueError(f"{path} is no checkout of {kind.repository}: it has no {main}")
        if settings.device != "cuda":
            raise ValueError(f"{kind.title} needs a GPU; only harness=naive rehearses with device=cpu")
        _check(options)
        driver = f"{_DRIVERS}.{kind.driver}"
        preload = (driver.partition(":")[0], *kind.needs, *["pydantic.main"] * ("pydantic" in kind.needs))
        super().__init__(settings, preload, kind.environment)

    def describe(self) -> dict[str, Any]:
        digest = hashlib.sha256(json.dumps(self._options, sort_keys=True).encode())
        for file in sorted(self._path.glob(self._kind.code.format(**self._options))):
            digest.update(file.read_bytes())
        return {
            "name": self._name,
            "title": self._kind.title,
            "fingerprint": digest.hexdigest()[:12],
            "commit": _commit(self._path) if self._commit is None else str(self._commit),
            "settings": {key: value for key, value in self._options.items() if value is not None},
        }

    def present(self, case: Case) -> Request:
        options = dict(self._options)
        try:
            form = convert(self._name, case.submission, options.pop("tolerance", None))
        except Inexpressible as why:
            return {"inexpressible": str(why)}
        request = {"job": self._register(case), "files": form.files, "options": options | form.options}
        if form.options.get("precision") == "fp32" and _uses_tf32(case):
            request["excuse"] = "it uses TF32, as its task allows, and KernelBench has no such task"
        elif form.stricter:
            request["excuse"] = f"its task states a wider tolerance than {self._kind.title}'s fixed one"
            request["excused"] = "mismatch"
        return request

    def _require(self) -> None:
        if missing := [name for name in self._kind.needs if not importlib.util.find_spec(name)]:
            packages = " ".join(missing).replace("cupti", "cupti-python")
            raise HarnessUnavailable(f"{self._kind.title} needs more packages: pip install {packages}")

    def _evaluate(self, runner: Runner, gpu: Gpu, job: Job, request: Request) -> Reply:
        arguments = {"checkout": str(self._path), "files": request["files"], "options": request["options"]}
        role = f"{_DRIVERS}.{self._kind.driver}"
        with gpu.turns.shared(), gpu.worker(role, code=job.code, **arguments) as worker:
            reply = worker.ask("evaluate")
            while reply in (ALONE, SHARED):
                with gpu.turns.alone() if reply == ALONE else contextlib.nullcontext():
                    reply = worker.ask("resume")
        return reply if isinstance(reply, dict) else {"error": "the worker's reply is malformed"}


def _check(options: dict[str, Any]) -> None:
    for key, value in options.items():
        if key == "modes" and not (isinstance(value, list) and value and set(value) <= set(_MODES)):
            raise ValueError(f"harness.modes must be a list of {', '.join(_MODES)}, not {value!r}")
        if key == "tolerance" and value is not None and not (type(value) in (int, float) and value > 0):
            raise ValueError(f"harness.tolerance must be a number above 0, not {value!r}")
        if key.endswith(("_trials", "_runs", "iterations")) and not (type(value) is int and value > 0):
            raise ValueError(f"harness.{key} must be a whole number above 0, not {value!r}")
        if key in ("static_check", "benchmark_reference") and not isinstance(value, bool):
            raise ValueError(f"harness.{key} must be true or false, not {value!r}")


def _uses_tf32(case: Case) -> bool:
    """Whether its proof shows an error that its contract allows, and that full float32 wouldn't make."""
    task, trace = case.submission.task, case.submission.trace
    if not (task and task.contract and task.contract.tf32 and trace):
        return False
    first = trace.audit.calls.get("first")
    return bool(first and first.output and first.output.error > _FLOAT32_TOLERANCE)


def _commit(path: Path) -> str | None:
    if not (path / ".git").exists():
        return None
    command = ["git", "--no-optional-locks", "-C", str(path)]
    try:
        commit, changed = (
            subprocess.run([*command, *words], capture_output=True, text=True, timeout=30, check=True).stdout
            for words in (["rev-parse", "HEAD"], ["status", "--porcelain", "--untracked-files=no"])
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return commit[:8] + (" with changes" if changed else "")
