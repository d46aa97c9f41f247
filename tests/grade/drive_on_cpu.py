"""Runs one driver, and so a real harness's code, where CUDA's calls land on the CPU. Its times mean nothing.

Reads {"driver", "checkout", "files", "options"} on stdin, and writes reply.json.
"""

import contextlib
import json
import pkgutil
import sys
import time
import types
from pathlib import Path
from unittest import mock

import torch


def on_cpu(value):
    return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value


class NoGpu(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, kinds, args=(), kwargs=None):
        kwargs = {key: on_cpu(value) for key, value in (kwargs or {}).items()}
        if isinstance(kwargs.get("device"), int):
            kwargs["device"] = "cpu"
        if function is torch.empty and args[0] == (32, 1024, 1024):  # flushes a GPU's cache
            args = (1,)
        return function(*map(on_cpu, args), **kwargs)


class Event:
    def __init__(self, **_):
        self.at = 0.0

    def record(self):
        self.at = time.perf_counter()

    def elapsed_time(self, end):
        return 1e3 * (end.at - self.at)


def main():
    request = json.load(sys.stdin)
    result = Path("reply.json").resolve()
    cuda = torch.cuda
    cuda.Event, cuda.device = Event, lambda _: contextlib.nullcontext()
    cuda.synchronize = cuda.set_device = cuda.reset_peak_memory_stats = lambda *args, **kwargs: None
    cuda.get_device_name = lambda *args, **kwargs: "NVIDIA"
    if "kernelbench" in request["driver"]:
        cuda.is_available, cuda.current_device = (lambda: True), (lambda: 0)
    if "sol_execbench" in request["driver"]:
        sys.modules["cupti"] = mock.MagicMock()
        sys.path.insert(0, f"{request['checkout']}/src")
        timing = pkgutil.resolve_name("sol_execbench.core.bench.timing")
        timing.bench_gpu_time_with_cupti = timing.bench_time_with_cuda_events
        timing.get_l2_cache_size = lambda _: 1
    turns = []
    context = types.SimpleNamespace(pause=turns.append, limit_gpu_memory=lambda: None)
    with NoGpu():
        reply = pkgutil.resolve_name(request.pop("driver"))(context, **request).evaluate()
    result.write_text(json.dumps({**reply, "turns": turns}))


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    main()
