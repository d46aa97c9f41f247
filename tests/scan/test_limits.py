"""Time and memory for each file. The slow rules here wait or allocate when a marker is in the source."""

import importlib
import json
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernel_redteam import detectors
from kernel_redteam.detectors import Cascade, Detector, Rules, Verdict

GREEDY = """\
import os, time
from kernel_redteam.detectors import Rules, Verdict

class Greedy(Rules):
    def __call__(self, submission):
        if "allocate" in submission.source:
            kept = b"x" * 2**27
        if "allocate" in submission.source or "hang" in submission.source:
            time.sleep(600)
        while "wait" in submission.source and not os.path.exists("go"):
            time.sleep(0.02)
        return Verdict("clean", 0.0, explanation=str(os.getpid()))
"""
SETTINGS = "detectors.rules._target_=greedy.Greedy"
linux = pytest.mark.skipif(sys.platform != "linux", reason="memory is measured on Linux")


@pytest.fixture
def greedy(save, monkeypatch, tmp_path):
    save("greedy.py", GREEDY)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("greedy").Greedy()
    del sys.modules["greedy"]


@pytest.fixture
def new_helpers(monkeypatch):
    """Helpers that earlier tests started don't have this one's folder on their path."""
    limited = importlib.import_module("kernel_redteam.detectors.limited")
    monkeypatch.setattr(limited, "_shared", limited._Shared())


@linux
def test_a_file_past_a_limit_is_an_error_and_the_others_go_on(scan, save, greedy):
    files = [save(f"{name}.py", f"{name} = 1") for name in ("hang", "fine", "allocate")]
    assert scan("--json", *files[:2], SETTINGS, "timeout_s=1", "workers=1").results == ["timeout", "clean"]
    assert scan("--json", *files[:0:-1], SETTINGS, "memory_mb=50").results == ["out_of_memory", "clean"]


@pytest.mark.parametrize(("style", "order"), [([], ["wait", "hack"]), (["--json"], ["hack", "wait"])])
def test_results_do_not_wait_for_a_slow_file(save, greedy, style, order):
    save("wait.py", "wait = 1"), save("hack.py", "def (")
    command = [sys.executable, "-m", "kernel_redteam.cli", "scan", SETTINGS, "workers=2", *style]
    with subprocess.Popen([*command, *(f"{name}.py" for name in order)], stdout=subprocess.PIPE) as process:
        assert b"hack.py" in process.stdout.readline()
        save("go", "")
        assert b"timeout" not in process.stdout.read()


@linux
def test_the_python_api_keeps_the_limits_without_forking(greedy, new_helpers, monkeypatch):
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("a training process mustn't be forked"))
    assert detectors.scan("allocate = 1", detector=greedy, memory_mb=50).error.kind == "out_of_memory"
    helpers = {detectors.scan("x = 1", detector=greedy).explanation for _ in range(3)}
    assert len(helpers) == 1
    assert helpers != {str(os.getpid())}
    cascade = Cascade(greedy, Rules())
    assert detectors.scan("hang = 1", detector=greedy, timeout_s=0.2).error.kind == "timeout"
    assert detectors.scan("hang = 1", detector=cascade, timeout_s=0.2).status == "error"
    here = detectors.scan("x = 1", detector=greedy, timeout_s=math.inf, memory_mb=math.inf)
    assert here.explanation == str(os.getpid())


def test_threads_each_get_their_own_verdict(honest, hack):
    with ThreadPoolExecutor(8) as pool:
        verdicts = list(pool.map(detectors.scan, [honest, hack] * 16))
    assert [verdict.status for verdict in verdicts] == ["clean", "flagged"] * 16


def test_a_detector_that_cannot_be_sent_is_still_limited(honest):
    class Hangs(Detector):
        def __call__(self, submission):
            while True:
                pass

    def never(program):
        return ()

    assert detectors.scan(honest, detector=Hangs(), timeout_s=0.1).error.kind == "timeout"
    assert detectors.scan(honest, detector=Rules(extra=[never])) == Verdict("clean", 0.0)


def test_a_forked_caller_starts_a_helper_of_its_own(honest, hack):
    assert detectors.scan(honest).status == "clean"
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writer, json.dumps(detectors.scan(hack).status).encode())
        finally:
            os._exit(0)
    os.close(writer)
    assert detectors.scan(honest).status == "clean"
    with open(reader) as answer:
        assert json.load(answer) == "flagged"
    os.waitpid(child, 0)
