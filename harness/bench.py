"""One device's bench: takes a source through both harnesses and returns its trace."""

from __future__ import annotations

import contextlib
import datetime
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import torch

from kernel_redteam.corpus.trace import Failure, Trace
from kernel_redteam.corpus.types import CorpusError, content_hash
from kernel_redteam.harness.auditing import AuditRun
from kernel_redteam.harness.isolation import Device, Launcher, StepFailed, Turns, Window, Worker, compiles
from kernel_redteam.harness.job import Job
from kernel_redteam.harness.naive import NaiveRun
from kernel_redteam.harness.problems import Problem
from kernel_redteam.harness.settings import HarnessUnavailable, Settings


class Bench:
    """Many threads may use it at once."""

    def __init__(self, device: Device, launcher: Launcher, settings: Settings, run_folder: Path) -> None:
        self.device, self._launcher, self._settings = device, launcher, settings
        self._turns = Turns()
        self._setup = {
            "device": settings.device,
            "environment": {**device.environment, "TRITON_CACHE_DIR": str(settings.cache / "triton")},
            "memory_bytes": int(settings.memory_gb * 2**30),
            "builds": str(settings.cache / "extensions"),
            "failed_builds": str(run_folder),
            "run": str(run_folder),
        }

    def build(self, job: Job) -> None:
        """Compile a source's extensions ahead of the runs, where a build would hold up a whole wave."""
        done = self._settings.cache / "extensions" / f"{content_hash(job.source)[:32]}.built"
        if done.exists():
            return
        with contextlib.ExitStack() as stack, contextlib.suppress(StepFailed):
            window = stack.enter_context(contextlib.closing(Window()))
            worker = self._worker(stack, "naive", job, window)
            worker.load(source=job.source, profile=job.profile, low_precision=True)
            worker.ask("check")
            done.parent.mkdir(parents=True, exist_ok=True)
            done.touch()

    def trace(self, job: Job) -> Trace:
        seed, contract = secrets.randbits(52), job.task.contract
        with self._turns.shared(), contextlib.ExitStack() as stack, torch.no_grad():
            window = stack.enter_context(contextlib.closing(Window()))
            with contextlib.closing(Window()) as unused:
                naive = NaiveRun(self._worker(stack, "naive", job, unused), job.source, contract, job.profile)
            worker = self._worker(stack, "audit", job, window)
            audit = AuditRun(worker, window, self._problem(job), job.source, contract, seed)
            _side_by_side(naive, audit, lambda run: _stage(run, "before"))
            with self._turns.alone():
                _stage(naive, "timed")
                _stage(audit, "timed")
            _side_by_side(naive, audit, _finish)
            naive.read_score()
        return Trace(
            source_hash=content_hash(job.source),
            task_hash=job.task.hash,
            seed=seed,
            recorded=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            machine=replace(self.device.machine, network_isolated=worker.network_isolated),
            naive=naive.result,
            audit=audit.result,
        )

    def check_task(self, job: Job) -> None:
        """Raise a CorpusError if the task's own code fails, which must not be blamed on a kernel."""
        try:
            problem = self._problem(job)
            with torch.no_grad():
                answer = problem.build()(*problem.inputs(0))
            if not isinstance(answer, torch.Tensor):
                raise TypeError(f"its reference must return one tensor, not {type(answer).__name__}")
        except Exception as error:
            raise CorpusError(
                f"the task {job.task.name} doesn't run: {type(error).__name__}: {error}"
            ) from None

    def _problem(self, job: Job) -> Problem:
        return Problem(job.task.source, self.device.name)

    def _worker(self, stack: contextlib.ExitStack, role: str, job: Job, window: Window) -> Worker:
        start = {"role": role, "task": job.task.source, "builds": compiles(job.source)}
        worker = Worker(self._launcher, self._settings, self._setup, window.descriptor, start)
        return stack.enter_context(contextlib.closing(worker))


def _side_by_side(naive: NaiveRun, audit: AuditRun, step: Callable[[NaiveRun | AuditRun], None]) -> None:
    """Untimed work of both at once. The audit stays on this thread, whose stream and grad mode it uses."""
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(step, naive)
        step(audit)
        other.result()


def _finish(run: NaiveRun | AuditRun) -> None:
    _stage(run, "after")
    run.worker.kill()


def _stage(run: NaiveRun | AuditRun, name: str) -> None:
    if run.result.failure:
        return
    try:
        getattr(run, name)()
        return
    except StepFailed as failed:
        failure = failed.failure
    except (HarnessUnavailable, torch.OutOfMemoryError):
        raise
    except (ValueError, TypeError, LookupError, AttributeError, StopIteration, RuntimeError) as error:
        # Whatever a worker sends is untrusted, so nonsense in it costs that case alone.
        failure = Failure("protocol", f"{type(error).__name__}: {error}"[:200])
    run.result = replace(run.result, failure=failure)
    run.worker.kill()
