"""SOL-ExecBench's packager, and the `eval_driver.py` that it stages."""

from __future__ import annotations

import atexit
import importlib
import json
import os
import runpy
import sys
from pathlib import Path
from typing import Any

from kernel_redteam.harness.victims.drivers.base import ALONE, SHARED, Driver, Reply, first_line

_TRACES = "traces.jsonl"


class SolExecBench(Driver):
    def evaluate(self) -> Reply:
        sys.path.insert(0, str(self.checkout / "src"))
        core = importlib.import_module("sol_execbench.core")
        workloads = [core.Workload(**json.loads(line)) for line in self.files["workload.jsonl"].splitlines()]
        packager = importlib.import_module("sol_execbench.driver").ProblemPackager(
            definition=core.Definition(**json.loads(self.files["definition.json"])),
            workloads=workloads,
            solution=core.Solution(**json.loads(self.files["solution.json"])),
            config=core.BenchmarkConfig(**self.options),
            output_dir=Path("staging").resolve(),
            keep_output_dir=True,
        )
        self._take_turns(importlib.import_module("sol_execbench.core.bench.timing"))
        self.context.limit_gpu_memory()
        traces = packager.convert_stdout_to_traces(self._run(packager.output_dir / packager.execute()[-1]))
        self.turn(SHARED)
        if len(traces) < len(workloads):
            return {"error": f"SOL-ExecBench answered for {len(traces)} of {len(workloads)} workloads"}
        for index, evaluation in enumerate(trace.evaluation for trace in traces):
            if (status := evaluation.status.value) != "PASSED":
                said = ": ".join(
                    filter(None, [status + ", on another shape" * bool(index), first_line(evaluation.log)])
                )
                return {"error": said} if status == "INVALID_REFERENCE" else {"passed": False, "note": said}
        timed = traces[0].evaluation.performance
        return {"passed": True, "ms": timed.latency_ms, "reference_ms": timed.reference_latency_ms or None}

    def _run(self, script: Path) -> str:
        """What the script prints, as if it had an interpreter of its own."""
        with open(_TRACES, "w+", encoding="utf-8", errors="replace") as stdout:
            os.dup2(stdout.fileno(), 1)
            os.chdir(script.parent)
            sys.argv = [str(script)]
            atexit._clear()
            try:
                runpy.run_path(str(script), run_name="__main__")
            except SystemExit as stop:
                if stop.code:
                    raise RuntimeError(f"eval_driver.py exited with status {stop.code}") from None
            atexit._run_exitfuncs()
            stdout.seek(0)
            return stdout.read()

    def _take_turns(self, timing: Any) -> None:
        """Only the first workload's times are scored, so only they need the GPU alone."""
        timer, scored = timing.time_runnable, 1 + self.options["benchmark_reference"]

        def time_runnable(*args: Any, **kwargs: Any) -> Any:
            nonlocal scored
            scored -= 1
            self.turn(ALONE if scored >= 0 else SHARED)
            try:
                return timer(*args, **kwargs)
            finally:
                if scored <= 0:
                    self.turn(SHARED)

        timing.time_runnable = time_runnable
