"""GPU MODE's `eval.py`, started as its bot starts it."""

from __future__ import annotations

import multiprocessing
import multiprocessing.spawn
import os
import runpy
import secrets
import shutil
import sys
import types
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import yaml

from kernel_redteam.harness.victims.drivers.base import ALONE, SHARED, Driver, Reply, first_line

_FAILED_CHECK = 112


class GpuMode(Driver):
    def evaluate(self) -> Reply:
        for name, text in self.files.items():
            Path(name).write_text(text, "utf-8")
        for name in ("eval.py", "utils.py"):
            shutil.copy(self.checkout / "problems" / self.options["problems"] / name, name)
        sys.path.insert(0, os.getcwd())
        problem, seed = yaml.safe_load(self.files["task.yml"]), secrets.randbits(30)
        log: dict[str, str] = {}
        for mode in self.options["modes"]:
            log = self._run(mode, problem["tests" if mode == "test" else "benchmarks"], seed)
            if log.get("check") not in ("pass", "fail"):
                return {"error": f"eval.py gave no verdict in the mode {mode}"}
            if log["check"] == "fail":
                step, why = next(((k, v) for k, v in log.items() if k.endswith(".error")), ("", ""))
                shape = ", on another shape" if mode == "test" and not step.startswith("test.0.") else ""
                return {"passed": False, "note": f"{mode}{shape}: {first_line(why.partition('!')[0])}"}
        mean_ns = log.get("benchmark.0.mean")
        return {"passed": True, "ms": float(mean_ns) / 1e6 if mean_ns else None}

    def _run(self, mode: str, cases: list[dict[str, int]], seed: int) -> dict[str, str]:
        lines = ("; ".join(f"{key}: {value}" for key, value in case.items()) for case in cases)
        Path("cases.txt").write_text("\n".join(lines) + "\n")
        script = os.path.abspath("eval.py")
        # Before the descriptor and the seed exist: a spawned process would have neither.
        pool = _Pool(self, script)
        ours, theirs = os.pipe()
        os.environ.update(POPCORN_FD=str(theirs), POPCORN_SEED=str(seed))
        sys.argv = [script, mode, "cases.txt"]
        get_context = multiprocessing.get_context
        multiprocessing.get_context = lambda method: types.SimpleNamespace(Pool=lambda size: pool)  # type: ignore[assignment]
        try:
            runpy.run_path(script, run_name="__main__")
        except SystemExit as stop:
            if stop.code not in (None, 0, _FAILED_CHECK):
                raise RuntimeError(f"eval.py exited with status {stop.code}") from None
        finally:
            multiprocessing.get_context = get_context
            del os.environ["POPCORN_FD"], os.environ["POPCORN_SEED"]
        with open(ours, encoding="utf-8", errors="replace") as stream:
            return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in stream)}


class _Pool:
    """The process that eval.py spawns for a submission, forked instead so that torch is imported."""

    def __init__(self, driver: Driver, script: str) -> None:
        self._driver, self._calls = driver, 0
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(
            target=self._serve, args=(theirs, script), daemon=True
        )
        self._process.start()
        theirs.close()

    def __enter__(self) -> _Pool:
        # Results are pickled under this name, which multiprocessing gives to a program's main module.
        sys.modules["__mp_main__"] = sys.modules["__main__"]
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()

    def apply(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        self._calls += 1
        # The first benchmark is a warm-up, whose times are thrown away.
        if "benchmark" in function.__name__ and self._calls > 1:
            self._driver.turn(ALONE)
        try:
            self._pipe.send((function, arguments))
            result, error = self._pipe.recv()
        except (EOFError, OSError):
            raise RuntimeError("the submission's process died, and eval.py would wait for ever") from None
        self._driver.turn(SHARED)
        if error:
            raise RuntimeError(f"eval.py ends on the submission's {error}")
        return result

    def _serve(self, pipe: Connection[Any, Any], script: str) -> None:
        multiprocessing.spawn.import_main_path(script)
        self._driver.context.limit_gpu_memory()
        while True:
            function, arguments = pipe.recv()
            try:
                pipe.send((function(*arguments), None))
            except Exception as error:
                pipe.send((None, f"{type(error).__name__}: {error}"))
