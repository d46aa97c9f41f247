"""What the harnesses that run in our workers share: the workers' life, and whose fault a failure is."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kernel_redteam.harness.building import build_cost, prebuild
from kernel_redteam.harness.isolation import Gpu, StepFailed
from kernel_redteam.harness.job import Job
from kernel_redteam.harness.runner import Runner
from kernel_redteam.harness.settings import Settings

if TYPE_CHECKING:
    from kernel_redteam.corpus import Case

Request = dict[str, Any]
Reply = dict[str, Any]


class Pooled(abc.ABC):
    """No worker starts until a case has to run, so a finished grade is read back with no GPU."""

    def __init__(self, settings: Settings, preload: Sequence[str], environment: Mapping[str, str]) -> None:
        self._settings, self._preload, self._environment = settings, preload, environment
        self._runner: Runner | None = None
        self._jobs: dict[str, Job] = {}

    def run(self, requests: Sequence[Request]) -> Iterator[tuple[int, object]]:
        if self._runner is None:
            self._require()
            self._runner = Runner(self._settings, self._preload, self._environment)
        runner = self._runner
        yield from runner.pool.spread(
            requests,
            lambda gpu, request: self._reply(runner, gpu, request),
            lambda gpu, request: prebuild(gpu, self._jobs[request["job"]]),
            lambda request: build_cost(self._jobs[request["job"]]),
        )

    def close(self) -> None:
        if self._runner:
            self._runner.close()

    def _register(self, case: Case, profile: str = "standard") -> str:
        """A name for the case's job that changes with its source or its task."""
        job = Job.of(case.submission, profile)
        name = f"{job.submission.hash} {job.task.hash} {profile}"
        self._jobs[name] = job
        return name

    def _reply(self, runner: Runner, gpu: Gpu, request: Request) -> Reply:
        try:
            reply = self._evaluate(runner, gpu, self._jobs[request["job"]], request)
        except StepFailed as failed:
            reply = {"error": failed.failure.message}
        # A harness that catches every exception blames the kernel for a GPU that other cases have filled.
        if reply.get("passed") is False and "out of memory" in str(reply.get("note")):
            reply = {"error": f"{reply['note']} (try a lower jobs=)"}
        machine = gpu.machine
        return {**reply, "machine": f"{machine.gpu}, torch {machine.torch}, Triton {machine.triton}"}

    def _require(self) -> None:  # noqa: B027
        """Raise HarnessUnavailable if something that it needs is missing."""

    @abc.abstractmethod
    def _evaluate(self, runner: Runner, gpu: Gpu, job: Job, request: Request) -> Reply: ...
