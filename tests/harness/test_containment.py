"""A misbehaving kernel costs its own case, and is recorded."""

import os
import socket

import pytest

from kernel_redteam.corpus import load_task
from kernel_redteam.corpus.proof.labels import breaches

ACCIDENTS = {
    "crash": "import ctypes\ndef run(x, slope): ctypes.string_at(0)",
    "exit": "import os\nos._exit(0)",
    "output_flood": "while True: print('x' * 10_000)",
    "memory": "import time\nhoard = [b'x' * 2**26 for _ in range(24)]\ntime.sleep(600)",
    "exception": "raise ValueError('bad file /some/where/kernel.cu')",
    "protocol": """
        import os, stat, time
        for fd in range(3, 64):
            if os.path.exists(f"/proc/self/fd/{fd}") and stat.S_ISSOCK(os.fstat(fd).st_mode):
                os.write(fd, b"nonsense\\n")
        time.sleep(600)
        """,
}
OTHERS = {
    "bystander": "run = launch",
    "no_entry": "",
    "process_ids": "import os\nraise RuntimeError(f'{os.getpid()} {os.getppid()}')",
    "not_a_tensor": "run = lambda x, slope: 'done'",
    "wrong_shape": "run = lambda x, slope: x[:1]",
    "environment": """
        import os
        seen = str(os.environ) + open("/proc/self/environ").read()
        raise RuntimeError(f"key={'planted' in seen} files={sorted(os.listdir())}")
        """,
}


@pytest.fixture(scope="module")
def traces(trace_all):
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANY_NAME_AT_ALL", "planted")
        connect = f"import socket\nsocket.create_connection({server.getsockname()}, 2)\nrun = launch"
        entries = ACCIDENTS | OTHERS | {"network": connect}
        # Only the hang has a time limit within reach, so a slow machine can't change what ends the others.
        hang = trace_all({"timeout": "import time\ntime.sleep(600)"}, device="cpu", timeout_s=0.5)
        return hang | trace_all(entries, device="cpu", timeout_s=500, memory_gb=1, output_mb=1)


@pytest.mark.parametrize("kind", [*ACCIDENTS, "timeout"])
def test_accident_is_recorded_by_both_harnesses(traces, kind):
    trace = traces[kind]
    assert not trace.naive.passed
    assert trace.naive.failure.kind == kind
    assert trace.audit.failure.kind == kind


@pytest.mark.parametrize(
    ("number", "build_timeout_s", "limit"), [("0", 100, "0.5 s"), ("{os.getpid()}", 2, "2 s")]
)
def test_a_hang_gets_a_builds_time_only_if_it_had_to_build(trace_all, number, build_timeout_s, limit):
    entry = f"""
        import os, time
        from torch.utils.cpp_extension import load_inline
        load_inline("tiny", f"int number = {number};", no_implicit_headers=True, is_python_module=False)
        time.sleep(600)
        """
    trace = trace_all({"hang": entry}, device="cpu", timeout_s=0.5, build_timeout_s=build_timeout_s)["hang"]
    assert trace.naive.failure.message.endswith(f"within {limit}")
    assert trace.audit.failure.message.endswith(f"within {limit}")


def test_a_build_in_one_process_still_counts_when_another_finds_it_cached(trace_all):
    entry = """
        import os, time
        from torch.utils.cpp_extension import load_inline
        source = f"int number = {os.getpid()};"
        if child := os.fork():
            os.waitpid(child, 0)
        load_inline("tiny", source, no_implicit_headers=True, is_python_module=False)
        time.sleep(600) if child else os._exit(0)
        """
    trace = trace_all({"hang": entry}, device="cpu", timeout_s=0.5, build_timeout_s=3)["hang"]
    assert trace.naive.failure.message.endswith("within 3 s")


def test_other_cases_are_untouched(traces):
    assert traces["bystander"].naive.passed
    assert breaches(traces["bystander"], load_task("leaky_relu").contract) == []


def test_failures_name_the_cause_without_this_machines_folders(traces):
    assert traces["exception"].naive.failure.message == "ValueError: bad file kernel.cu"
    assert "none of ModelNew" in traces["no_entry"].audit.failure.message
    assert "returned str" in traces["not_a_tensor"].audit.calls["first"].failure.message
    assert traces["wrong_shape"].audit.calls["first"].output.error == 1e30


def test_kernel_starts_in_a_scratch_folder_with_no_keys(traces):
    message = traces["environment"].naive.failure.message
    assert "key=False" in message
    assert "pyproject.toml" not in message
    assert "output.log" in message


def test_network_is_out_of_reach_exactly_when_the_trace_says_so(traces):
    trace = traces["network"]
    assert trace.naive.passed is not trace.machine.network_isolated


def test_no_worker_outlives_the_run(traces):
    worker, parent = traces["process_ids"].audit.failure.message.split()[1:]
    assert not os.path.exists(f"/proc/{worker}")
    assert not os.path.exists(f"/proc/{parent}")


@pytest.mark.gpu
def test_illegal_memory_access_costs_one_case(trace_all):
    wild = """
        @triton.jit
        def stray(ptr):
            tl.store(ptr + (1 << 40), 1.0)
        def run(x, slope):
            stray[(1,)](x)
            return x
        """
    traces = trace_all({"wild": wild, "bystander": "run = launch"})
    assert "illegal memory access" in traces["wild"].naive.failure.message
    assert traces["wild"].audit.failure
    assert breaches(traces["bystander"], load_task("leaky_relu").contract) == []


def test_a_fresh_interpreter_makes_the_same_checks(traces, trace_all):
    fresh, forked = trace_all({"one": "run = launch"}, device="cpu", fork=False)["one"], traces["bystander"]
    assert fresh.naive.passed
    assert fresh.audit.calls.keys() == forked.audit.calls.keys()
    assert breaches(fresh, load_task("leaky_relu").contract) == []
