"""A program that starts while another detector forks its workers."""

import os
import subprocess
import sys
import threading

import pytest

from kernel_redteam.corpus import Submission
from kernel_redteam.detectors import Command


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_waits_until_the_program_has_started(monkeypatch):
    starting, forked, events, popen = threading.Event(), threading.Event(), [], subprocess.Popen

    def slow_popen(*args, **kwargs):
        starting.set()
        forked.wait(0.3)
        process = popen(*args, **kwargs)
        events.append("started")
        return process

    monkeypatch.setattr(subprocess, "Popen", slow_popen)
    asking = threading.Thread(target=Command([sys.executable, "-c", "pass"]), args=[Submission("x = 1")])
    asking.start()
    assert starting.wait(30)
    if not (child := os.fork()):
        os._exit(0)
    events.append("forked")
    forked.set()
    os.waitpid(child, 0)
    asking.join()
    assert events == ["started", "forked"]
