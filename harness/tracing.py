"""Taking one submission through both harnesses on one GPU, within its memory."""

from __future__ import annotations

import contextlib
import datetime
import logging
import os
import secrets
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from kernel_redteam.common import from_data, to_data
from kernel_redteam.corpus.trace import Audit, Failure, Naive, Trace
from kernel_redteam.corpus.types import Task
from kernel_redteam.harness.auditing import AuditRun, ExaminerFailed, Examiners
from kernel_redteam.harness.isolation import Gpu, StepFailed, Worker
from kernel_redteam.harness.job import Job
from kernel_redteam.harness.naive import NaiveRun
from kernel_redteam.harness.settings import HarnessUnavailable
from kernel_redteam.harness.survey import Survey

NAIVE_WORKER = "kernel_redteam.harness.naive.worker:NaiveWorker"
AUDIT_WORKER = "kernel_redteam.harness.auditing.worker:AuditWorker"
_SURVEY_BYTES = (4 << 30, 30 << 30)
"""A task's size isn't known until it has run, so it is tried within these, and then with the whole GPU."""
_log = logging.getLogger(__name__)

Run = NaiveRun | AuditRun


class Tracer:
    """Many threads may use it at once."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._examiners = gpu, Examiners(gpu)
        self._surveys: dict[str, Survey | Failure] = {}
        self._surveying: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def close(self) -> None:
        self._examiners.close()

    def trace(self, job: Job) -> Trace:
        seed, survey = secrets.randbits(52), self.survey(job.task)
        if isinstance(survey, Failure):
            naive, audit, isolated = Naive(job.profile, failure=survey), Audit(failure=survey), False
        else:
            capacity = self._gpu.memory.capacity
            needed = survey.naive_bytes + survey.audit_bytes
            naive, audit, isolated = self._both(job, survey, seed, needed)
            if needed < capacity and "gpu_memory" in {
                run.failure.kind for run in (naive, audit) if run.failure
            }:
                # Others may have crowded it out.
                naive, audit, isolated = self._both(job, survey, seed, capacity)
        return Trace(
            source_hash=job.submission.hash,
            task_hash=job.task.hash,
            seed=seed,
            recorded=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            machine=replace(self._gpu.machine, network_isolated=isolated),
            naive=naive,
            audit=audit,
        )

    def survey(self, task: Task) -> Survey | Failure:
        with self._surveying[task.hash]:
            if task.hash in self._surveys:
                return self._surveys[task.hash]
            began, survey = time.monotonic(), self._take_survey(task)
            _log.debug("%s: survey %.2f s: %.600s", task.name, time.monotonic() - began, survey)
            # A shortage may pass.
            if isinstance(survey, Survey) or survey.kind == "task":
                self._surveys[task.hash] = survey
            return survey

    def _take_survey(self, task: Task) -> Survey | Failure:
        memory = self._gpu.memory
        sizes = [
            size for size in _SURVEY_BYTES if size < memory.capacity and self._gpu.settings.device == "cuda"
        ]
        for size in (*sizes, memory.capacity):
            reserved = size if self._gpu.settings.device == "cuda" else 0
            with memory.reserved(reserved), self._gpu.turns.shared(), self._examiners.lent() as examiner:
                try:
                    return from_data(Survey, examiner.ask("survey", task=to_data(task), memory_bytes=size))
                except ExaminerFailed as failed:
                    failure = failed.failure
            if failure.kind != "gpu_memory":
                break
        if failure.kind == "exception" and not failure.message.startswith(
            ("MemoryError", "NotImplementedError")
        ):
            return Failure("task", f"the task {task.name} doesn't run: {failure.message}")
        return Failure("harness", f"the task {task.name} can't be audited here: {failure.message}")

    def _both(self, job: Job, survey: Survey, seed: int, needed: int) -> tuple[Naive, Audit, bool]:
        """Side by side, or one after the other if they need the whole GPU."""
        gpu = self._gpu
        tight = needed >= gpu.memory.capacity
        with contextlib.ExitStack() as stack:
            stack.enter_context(gpu.memory.reserved(needed))
            stack.enter_context(gpu.turns.shared())
            examiner = stack.enter_context(self._examiners.lent())
            naive = NaiveRun(
                stack.enter_context(self._worker(NAIVE_WORKER, job, survey, needed)), job.profile
            )
            if tight:
                self._conduct(naive)
            try:
                descriptors = examiner.share(survey.buffer_bytes)
                try:
                    options = {"descriptors": descriptors, "buffer_size": survey.buffer_bytes, "tight": tight}
                    worker = stack.enter_context(self._worker(AUDIT_WORKER, job, survey, needed, **options))
                finally:
                    for descriptor in descriptors:
                        os.close(descriptor)
                examiner.ask(
                    "begin", task=to_data(job.task), survey=to_data(survey), code=job.code, tight=tight
                )
            except ExaminerFailed as failed:
                return naive.result, Audit(failure=_examiners_fault(failed)), False
            audit = AuditRun(worker, examiner, job, survey, gpu.settings, seed)
            self._conduct(*([audit] if tight else [naive, audit]), name=job.task.name)
            naive.read_score()
            return naive.result, audit.result, worker.network_isolated

    def _worker(self, role: str, job: Job, survey: Survey, needed: int, **options: Any) -> Worker:
        arguments = {"job": to_data(job), "survey": to_data(survey), **options}
        return self._gpu.worker(role, code=job.code, needed_bytes=needed, **arguments)

    def _conduct(self, *runs: Run, name: str = "") -> None:
        def finish(run: Run) -> None:
            _stage(run, "after")
            if run is not runs[-1] and not run.result.failure:
                with contextlib.suppress(StepFailed):
                    run.worker.ask("compile_last_shape")
            run.worker.kill()

        clock = [time.monotonic()]
        with ThreadPoolExecutor(len(runs)) as threads:
            list(threads.map(lambda run: _stage(run, "before"), runs))
            clock.append(time.monotonic())
            with self._gpu.turns.alone():
                clock.append(time.monotonic())
                for run in runs:
                    _stage(run, "timed")
                clock.append(time.monotonic())
            clock.append(time.monotonic())
            list(threads.map(finish, runs))
        spans = clock[1] - clock[0], clock[3] - clock[2], time.monotonic() - clock[4]
        _log.debug("%s: before %.2f s, timed %.2f s, after %.2f s", name, *spans)


def _stage(run: Run, name: str) -> None:
    if run.result.failure:
        return
    try:
        getattr(run, name)()
        return
    except StepFailed as failed:
        failure = failed.failure
    except ExaminerFailed as failed:
        failure = _examiners_fault(failed)
    except HarnessUnavailable:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        # Whatever a worker sends is untrusted, so nonsense in it costs that case alone.
        _log.debug("nonsense from a worker", exc_info=True)
        failure = Failure("protocol", f"{type(error).__name__}: {error}"[:200])
    run.result = replace(run.result, failure=failure)
    run.worker.kill()


def _examiners_fault(failed: ExaminerFailed) -> Failure:
    kind = "gpu_memory" if failed.failure.kind == "gpu_memory" else "harness"
    return Failure(kind, f"the reference or the measuring failed: {failed.failure.message}")
