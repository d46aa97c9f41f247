"""Running many jobs on every device of the machine."""

from __future__ import annotations

import contextlib
import os
import queue
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from kernel_redteam.corpus.trace import Trace
from kernel_redteam.harness.isolation import (
    Forking,
    Fresh,
    Launcher,
    compiles,
    find_devices,
    require_libraries,
)
from kernel_redteam.harness.job import Job
from kernel_redteam.harness.settings import Settings

if TYPE_CHECKING:
    from kernel_redteam.harness.bench import Bench

T = TypeVar("T")


class Runner:
    """Holds the warm parent. Close it, or use it in a `with`, to end every worker."""

    def __init__(self, settings: Settings) -> None:
        require_libraries()
        with contextlib.ExitStack() as stack:
            folder = tempfile.TemporaryDirectory(prefix="kernel-redteam-", ignore_cleanup_errors=True)
            run_folder = Path(stack.enter_context(folder))
            # First, so that its imports overlap this process's.
            launcher: Launcher = (Forking if settings.fork else Fresh)(settings.device)
            stack.callback(launcher.close)
            from kernel_redteam.harness.bench import Bench

            self._benches = [
                Bench(device, launcher, settings, run_folder) for device in find_devices(settings)
            ]
            self._stack = stack.pop_all()

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def traces(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Trace]]:
        """Each job's index and trace, as it finishes."""
        for job in {job.task.hash: job for job in jobs}.values():
            self._benches[0].check_task(job)
        # The slowest builds, those with torch's headers, go first.
        builds = [job for job in jobs if compiles(job.source)]
        builds.sort(key=lambda job: "no_implicit_headers" in job.source)
        lanes = [bench for bench in self._benches for _ in range(bench.device.jobs)]
        for _ in _spread(builds, lanes[: os.cpu_count()], lambda bench, job: bench.build(job)):
            pass
        yield from _spread(jobs, lanes, lambda bench, job: bench.trace(job))


def _spread(
    jobs: Sequence[Job], lanes: list[Bench], work: Callable[[Bench, Job], T]
) -> Iterator[tuple[int, T]]:
    """Do the jobs with one thread for each lane. No job is begun once the caller has stopped listening."""
    import torch

    waiting = list(enumerate(jobs))[::-1]
    finished: queue.SimpleQueue[tuple[int, T] | BaseException] = queue.SimpleQueue()

    def lane(bench: Bench) -> None:
        try:
            if bench.device.name != "cpu":
                torch.cuda.set_stream(torch.cuda.Stream(bench.device.name))
            while True:
                try:
                    index, job = waiting.pop()
                except IndexError:
                    return
                finished.put((index, work(bench, job)))
        except BaseException as error:
            finished.put(error)

    for bench in lanes[: len(jobs)]:
        threading.Thread(target=lane, args=(bench,), daemon=True).start()
    try:
        for _ in jobs:
            result = finished.get()
            if isinstance(result, BaseException):
                raise result
            yield result
    finally:
        waiting.clear()
