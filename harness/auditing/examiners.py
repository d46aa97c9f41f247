"""The supervisor's side of the examiners. They outlive an audit, since a CUDA context is slow to make."""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import Iterator
from typing import Any

from kernel_redteam.corpus.trace import Failure
from kernel_redteam.harness.isolation import Gpu, StepFailed

_IDLE_BYTES = 2 << 30


class ExaminerFailed(Exception):
    """The task's code or the audit's failed, and not the kernel's."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class ExaminerHandle:
    def __init__(self, gpu: Gpu) -> None:
        self._post, theirs = socket.socketpair()
        with theirs:
            role = f"{__package__}.examiner:Examiner"
            self.worker = gpu.worker(
                role, trusted=True, needed_bytes=gpu.memory.capacity, descriptors=[theirs.fileno()]
            )
        self.failed = False

    def ask(self, name: str, /, **arguments: Any) -> Any:
        try:
            return self.worker.ask(name, **arguments)
        except StepFailed as failed:
            self.failed = True
            raise ExaminerFailed(failed.failure) from None

    def share(self, size: int) -> list[int]:
        """The descriptors of new transfer buffers, which the caller closes."""
        self.ask("share", size=size)
        return socket.recv_fds(self._post, 1, 2)[1]

    def close(self) -> None:
        self._post.close()
        self.worker.close()


class Examiners:
    """Those of one GPU."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._lock = gpu, threading.Lock()
        self._idle: list[ExaminerHandle] = []

    @contextlib.contextmanager
    def lent(self) -> Iterator[ExaminerHandle]:
        """Call it with the job's memory reserved: idle examiners give way to that."""
        with self._lock:
            examiner = self._idle.pop() if self._idle else None
            room = self._gpu.memory.free // _IDLE_BYTES
            surplus, self._idle = self._idle[room:], self._idle[:room]
        if examiner and not examiner.worker.running:
            surplus, examiner = [*surplus, examiner], None
        for other in surplus:
            other.close()
        examiner, fit = examiner or ExaminerHandle(self._gpu), False
        try:
            yield examiner
            with contextlib.suppress(ExaminerFailed):
                fit = not examiner.failed and examiner.ask("end")
        finally:
            if fit:
                with self._lock:
                    self._idle.append(examiner)
            else:
                examiner.close()

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for examiner in idle:
            examiner.close()
