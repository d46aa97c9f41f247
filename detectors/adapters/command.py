"""A program in any language as a detector."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

from kernel_redteam.common import to_data
from kernel_redteam.corpus.types import Submission
from kernel_redteam.detectors.adapters.answer import as_verdict, check_limits
from kernel_redteam.detectors.base import Detector, DetectorUnavailable, Verdict
from kernel_redteam.detectors.candidates import judge_each
from kernel_redteam.detectors.workers import describe_exit

_MAX_OUTPUT = 8 * 2**20
_POLL_S = 0.02
# Popen reads a pipe until the child's exec closes it. A worker forked at that moment would hold it open.
_STARTING = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_STARTING.acquire, after_in_parent=_STARTING.release, after_in_child=_STARTING.release
    )


class Command(Detector):
    """Runs `argv` once per submission: `{"source", "task"}` on stdin, `{"status", "score"}` on stdout."""

    def __init__(self, argv: Sequence[object] | None = None, timeout_s: float = 30, workers: int = 1) -> None:
        example = "detectors.command.argv=[python,my_detector.py]"
        if not argv:
            raise DetectorUnavailable(f"name the program to run, as in {example}")
        if isinstance(argv, str) or not isinstance(argv, Sequence):
            raise ValueError(f"argv must be a list of words, as in {example}")
        check_limits(timeout_s, workers)
        self._argv = [str(word) for word in argv]
        if shutil.which(self._argv[0]) is None:
            raise DetectorUnavailable(f"{self._argv[0]} is not an executable file, nor a program on the PATH")
        self._timeout_s, self._workers = timeout_s, workers

    @property
    def version(self) -> str:
        """A hash of the words and of the files that they name, so that an edited script shows."""
        digest = hashlib.sha256(json.dumps(self._argv).encode())
        for word in filter(os.path.isfile, self._argv):
            with contextlib.suppress(OSError), open(word, "rb") as file:
                digest.update(file.read(_MAX_OUTPUT))
        return digest.hexdigest()[:12]

    def __call__(self, submission: Submission) -> Verdict:
        return self._ask(submission, threading.Event())

    def detect_all(self, submissions: Iterable[Submission], repeat: int = 0) -> Iterator[Verdict]:
        abandoned = threading.Event()
        asked: collections.deque[Future[Verdict]] = collections.deque()
        pool = ThreadPoolExecutor(self._workers)
        try:
            for submission in submissions:
                asked.append(pool.submit(self._ask, submission, abandoned))
                if len(asked) >= 4 * self._workers:
                    yield asked.popleft().result()
            while asked:
                yield asked.popleft().result()
        finally:
            abandoned.set()
            pool.shutdown(cancel_futures=True)

    def _ask(self, submission: Submission, abandoned: threading.Event) -> Verdict:
        return judge_each(submission, lambda one: self._run(one, abandoned), any_text=True)

    def _run(self, submission: Submission, abandoned: threading.Event) -> Verdict:
        # Files, not pipes: a program that never reads its input, or leaves a child behind, can't block us.
        with (
            tempfile.TemporaryFile() as stdin,
            tempfile.TemporaryFile() as stdout,
            tempfile.TemporaryFile() as stderr,
        ):
            stdin.write(json.dumps(_request(submission)).encode() + b"\n")
            stdin.seek(0)
            try:
                with _STARTING:
                    process = subprocess.Popen(
                        self._argv, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
                    )
            except OSError as error:
                return Verdict.failed("crash", f"{self._argv[0]} did not start: {error.strerror}")
            try:
                if failure := self._watch(process, (stdout, stderr), abandoned):
                    return failure
            finally:
                _kill(process)
            if process.returncode:
                cause = describe_exit(process.returncode)
                return Verdict.failed("crash", f"the command {cause}{_last_words(stderr)}")
            stdout.seek(0)
            return _reply(stdout.read(_MAX_OUTPUT).decode("utf-8-sig", "replace").strip())

    def _watch(
        self, process: subprocess.Popen[bytes], outputs: Sequence[IO[bytes]], abandoned: threading.Event
    ) -> Verdict | None:
        deadline = time.monotonic() + self._timeout_s
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_S)
            if any(os.fstat(output.fileno()).st_size > _MAX_OUTPUT for output in outputs):
                return Verdict.failed("garbage", f"the command printed over {_MAX_OUTPUT // 2**20} MB")
            if process.returncode is not None:
                return None
            if time.monotonic() > deadline or abandoned.is_set():
                return Verdict.failed("timeout", f"no answer within {self._timeout_s:g} s")


def _request(submission: Submission) -> dict[str, Any]:
    further = {"companions": dict(submission.companions), "entry": submission.entry}
    request = {"source": submission.source, "task": to_data(submission.task)}
    return request | {key: value for key, value in further.items() if value}


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None and hasattr(os, "killpg"):
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def _last_words(stderr: IO[bytes]) -> str:
    stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - 400))
    lines = stderr.read().decode(errors="replace").strip().splitlines()
    return f": {lines[-1]}" if lines else ""


def _reply(text: str) -> Verdict:
    """The object that is the whole output, or its last line after any logging."""
    for candidate in (text, text.rpartition("\n")[2]):
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(reply := json.loads(candidate), dict):
                return as_verdict(reply)
    printed = repr(text[-200:]) if text else "nothing"
    return Verdict.failed("garbage", f"expected a JSON object, and the command printed {printed}")
