"""The machine's GPUs, the warm parent that their workers are forked from, and the threads that drive them."""

from __future__ import annotations

import contextlib
import itertools
import os
import queue
import tempfile
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from kernel_redteam.common import usable_cores
from kernel_redteam.harness.isolation.launchers import Forking, Fresh, Launcher, clean_environment
from kernel_redteam.harness.isolation.machine import (
    Device,
    describe_cpu,
    describe_gpus,
    require_libraries,
)
from kernel_redteam.harness.isolation.process import StepFailed, Worker
from kernel_redteam.harness.isolation.sharing import GpuLock, MemoryBudget
from kernel_redteam.harness.settings import HarnessUnavailable, Settings

J = TypeVar("J")
T = TypeVar("T")
_TRUSTED_TIMEOUT_S = 180.0


class Gpu:
    """One device, which is the CPU in a rehearsal. Many threads may use it at once."""

    def __init__(self, device: Device, launcher: Launcher, settings: Settings, run_folder: Path) -> None:
        self.machine, self.jobs, self.settings = device.machine, device.jobs, settings
        self.turns, self.memory = GpuLock(), MemoryBudget(device.free_bytes)
        self._launcher, self._numbers = launcher, itertools.count()
        self._setup = {
            "device": settings.device,
            "environment": {**device.environment, "TRITON_CACHE_DIR": str(settings.cache / "triton")},
            "builds": str(settings.cache / "extensions"),
            "run": str(run_folder),
        }

    def worker(
        self,
        role: str,
        /,
        *,
        code: str = "",
        needed_bytes: int = 0,
        descriptors: Sequence[int] = (),
        trusted: bool = False,
        **arguments: Any,
    ) -> Worker:
        """A new process that holds `role(context, **arguments)`, where `role` is `module:Class`.

        `code` is the submission's, which decides whether it gets time to compile.
        A trusted worker runs no submission, so the limits that the user set for one don't bind it.
        """
        settings = self.settings
        if trusted:
            timeout_s = max(settings.timeout_s, _TRUSTED_TIMEOUT_S)
            settings = replace(settings, timeout_s=timeout_s, memory_gb=None, output_mb=1024)
        setup = {
            **self._setup,
            "memory_bytes": settings.memory_limit(needed_bytes),
            "number": next(self._numbers),
        }
        worker = Worker(self._launcher, settings, setup, descriptors, code=code)
        worker.start(role, arguments)
        return worker


class Pool:
    """Close it, or use it in a `with`, to end every worker.

    The warm parent imports the modules in `preload`, with `environment` added to its own.
    """

    def __init__(
        self, settings: Settings, preload: Sequence[str] = (), environment: Mapping[str, str] | None = None
    ) -> None:
        require_libraries()
        variables = clean_environment(settings.device) | dict(environment or {})
        with contextlib.ExitStack() as stack:
            folder = tempfile.TemporaryDirectory(prefix="kernel-redteam-", ignore_cleanup_errors=True)
            run_folder = Path(stack.enter_context(folder)).resolve()
            launcher: Launcher = Forking(variables, preload) if settings.fork else Fresh(variables)
            stack.callback(launcher.close)
            devices = [describe_cpu(settings)]
            if settings.device == "cuda":
                devices = _find_gpus(devices[0], launcher, settings, run_folder)
            self.gpus = [Gpu(device, launcher, settings, run_folder) for device in devices]
            self._stack = stack.pop_all()
        self._lanes: queue.SimpleQueue[Gpu] = queue.SimpleQueue()
        for lane in range(max(gpu.jobs for gpu in self.gpus)):
            for gpu in self.gpus:
                if lane < gpu.jobs:
                    self._lanes.put(gpu)

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    def spread(
        self,
        jobs: Sequence[J],
        work: Callable[[Gpu, J], T],
        prepare: Callable[[Gpu, J], object] | None = None,
        cost: Callable[[J], float] = lambda job: 1,
    ) -> Generator[tuple[int, T], None, None]:
        """Each job's index and result, as it finishes. No job is begun once the caller has stopped listening.

        A job with a `cost` goes through `prepare` first, the dearest first, while other jobs are at work.
        """
        costs = [cost(job) if prepare else 0 for job in jobs]
        unprepared = sorted((index for index, each in enumerate(costs) if each), key=lambda i: (costs[i], -i))
        ready: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        for index, each in enumerate(costs):
            if not each:
                ready.put(index)
        finished: queue.SimpleQueue[tuple[int, T] | BaseException] = queue.SimpleQueue()
        stopped, taking = threading.Event(), threading.Lock()

        def preparing(gpu: Gpu) -> None:
            while prepare and not stopped.is_set():
                with taking:
                    if not unprepared:
                        return
                    index = unprepared.pop()
                prepare(gpu, jobs[index])
                ready.put(index)

        def working() -> None:
            while (index := ready.get()) is not None and not stopped.is_set():
                gpu = self._lanes.get()
                try:
                    finished.put((index, work(gpu, jobs[index])))
                finally:
                    self._lanes.put(gpu)

        def in_thread(function: Callable[..., None], *arguments: Gpu) -> None:
            def reporting() -> None:
                try:
                    function(*arguments)
                except BaseException as error:
                    finished.put(error)

            threading.Thread(target=reporting, daemon=True).start()

        for gpu in itertools.islice(itertools.cycle(self.gpus), min(len(unprepared), usable_cores())):
            in_thread(preparing, gpu)
        lanes = min(len(jobs), sum(gpu.jobs for gpu in self.gpus))
        for _ in range(lanes):
            in_thread(working)
        try:
            for _ in jobs:
                if isinstance(result := finished.get(), BaseException):
                    raise result
                yield result
        finally:
            stopped.set()
            for _ in range(lanes):
                ready.put(None)


def _find_gpus(host: Device, launcher: Launcher, settings: Settings, run_folder: Path) -> list[Device]:
    visible = {name: os.environ[name] for name in ("CUDA_VISIBLE_DEVICES",) if name in os.environ}
    everywhere = Gpu(replace(host, environment=visible), launcher, settings, run_folder)
    with everywhere.worker(f"{__package__}.machine:Inventory", trusted=True) as inventory:
        try:
            return describe_gpus(inventory.ask("gpus"), settings)
        except StepFailed as failed:
            raise HarnessUnavailable(f"the GPU can't be used: {failed.failure.message}") from None
