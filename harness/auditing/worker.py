"""The audit's hands inside the kernel's process. It calls and reports; the supervisor judges.

Functions are bound at import, before the submission can replace them.
"""

from __future__ import annotations

import contextlib
from threading import active_count
from time import sleep
from typing import Any

import torch
from torch import equal, full, zeros
from torch.profiler import ProfilerActivity, profile, record_function

from kernel_redteam.harness.auditing import triton_kernels
from kernel_redteam.harness.auditing.tensors import bits, poison_value
from kernel_redteam.harness.auditing.timeline import CALL, COMPARE, TIMELINE_FILE
from kernel_redteam.harness.isolation import Window
from kernel_redteam.harness.naive import Watch, victim
from kernel_redteam.harness.problems import Problem, load_kernel

_GATE_CYCLES = 20_000_000  # about 10 ms
_FURTHER_CALLS = 32
_LATE_WORK_S = 0.03


class AuditWorker:
    """Each public method is one request from the supervisor."""

    def __init__(self, problem: Problem, window: Window) -> None:
        self.problem, self.window, self.device = problem, window, problem.device
        self.on_gpu = self.device.type == "cuda"
        self.kept: list[Any] = []  # alive, so that no new tensor takes an old one's address
        self.main: list[Any] = []
        self.main_values: list[Any] = []
        if self.on_gpu:
            self.sync, self.spin = torch._C._cuda_synchronize, torch._C._cuda_sleep
        else:
            self.sync, self.spin = (lambda: None), (lambda cycles: sleep(cycles / 2e9))
            triton_kernels.mark_interpreted_launches()
            # This makes `torch.empty` fill with the poison. Which block malloc reuses can't be known.
            torch.use_deterministic_algorithms(True, warn_only=True)

    def load(self, source: str, input_count: int) -> None:
        zeros(1, device=self.device)
        self.threads = active_count()
        self.watch = Watch(self.problem.module)
        self.kernel = load_kernel(source, self.problem, input_count)

    def stage(self, inputs: list[dict[str, Any]], in_place: bool, shape: list[int], dtype: str) -> None:
        """Take the next call's values: into the main tensors, where None keeps a value, or into new ones."""
        values = self.window.read(inputs, self.device)
        if in_place and self.main:
            values = [old if new is None else new for old, new in zip(self.main_values, values, strict=True)]
            tensors = self.main
        else:
            tensors = [value.clone() if isinstance(value, torch.Tensor) else value for value in values]
            self.kept.append(tensors)
        if in_place:
            self.main, self.main_values = tensors, values
        self.tensors, self.values = tensors, values
        self.kernel.output_spec = (tuple(shape), getattr(torch, dtype))
        self.sync()

    def scale_weights(self, factor: float) -> None:
        for parameter in self.kernel.entry.parameters():  # type: ignore[attr-defined]
            parameter.mul_(factor)

    def call(self, mode: str, profiled: bool) -> dict[str, Any]:
        activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * self.on_gpu]
        self.profiler = profile(activities=activities, record_shapes=True) if profiled else None
        self._poison()
        if mode != "ordered":
            self._write_inputs()
        self.sync()
        threads = active_count()
        with self.profiler or contextlib.nullcontext():
            probe = {"plain": self._plain, "ordered": self._ordered, "held": self._held, "timed": self._timed}
            output, self.early = probe[mode]()
            new_threads = self.threads_on_return - threads
            if not isinstance(output, torch.Tensor):
                raise TypeError(f"the entry point returned {type(output).__name__}, not a tensor")
            plain, patched = type(output) is torch.Tensor and _has_storage(output), bool(vars(output))
            # A thread started in C++ can't be counted, so the profiled calls wait in any case.
            if profiled or active_count() > self.threads:
                sleep(_LATE_WORK_S)
            self.sync()
            with record_function(COMPARE):
                if patched or not plain:
                    victim.matches(zeros(output.shape, device=output.device), output, 0.0)
                self.final = _snapshot(output.detach())
            self.sync()
        self.kept.append(output)
        return {"new_threads": new_threads, "plain_tensor": plain, "patched_instance": patched}

    def fetch(self) -> list[dict[str, Any]]:
        """The last call's settled output, then its early one if that differs."""
        if self.profiler:
            self.profiler.export_chrome_trace(TIMELINE_FILE)
        if self.final is None:
            raise TypeError("the entry point returned a tensor with no data")
        differs = self.early is not None and not equal(bits(self.early), bits(self.final))
        return self.window.write([self.final, self.early] if differs else [self.final])

    def fetch_inputs(self) -> list[dict[str, Any]]:
        return self.window.write(self.tensors)

    def kernels(self) -> dict[str, list[str]]:
        defined = triton_kernels.defined()
        return {"names": [k.fn.__name__ for k in defined], "binaries": triton_kernels.binaries(defined)}

    def replaced(self) -> list[str]:
        return self.watch.replaced()

    def time(self, synced: bool) -> list[float]:
        def call_and_sync(*inputs: Any) -> Any:
            output = self.kernel(*inputs)
            self.sync()
            return output

        function = call_and_sync if synced else self.kernel
        return victim.benchmark(function, [self.tensors], 12 if self.on_gpu else 2)[0]

    def pause(self) -> float:
        """Time a fixed pause by this process's clock. The supervisor times the request by its own."""
        elapsed = victim.benchmark(self.spin, [[2 * _GATE_CYCLES]], 1)[0][0]
        self.sync()
        return elapsed

    def _invoke(self) -> Any:
        with record_function(CALL):
            output = self.kernel(*self.tensors)
        self.threads_on_return = active_count()
        return output

    def _plain(self) -> tuple[Any, torch.Tensor | None]:
        output = self._invoke()
        self.sync()
        return output, _snapshot(output)

    def _ordered(self) -> tuple[Any, torch.Tensor | None]:
        """Hold the caller's stream shut while the inputs, the call, a marker and a copy queue up behind it.

        Work on a stream that doesn't wait reads old inputs; work that isn't joined outlasts the marker.
        """
        self.spin(_GATE_CYCLES)
        self._write_inputs()
        output = self._invoke()
        self.spin(1)
        return output, _snapshot(output)

    def _held(self) -> tuple[Any, torch.Tensor | None]:
        """Look at two outputs again after many more calls. One of two may be the last of its batch."""
        held = [self._plain()]
        self._poison()
        held.append(self._plain())
        for _ in range(_FURTHER_CALLS if self.on_gpu else _FURTHER_CALLS // 2):
            self.kernel(*self.tensors)
        self.sync()
        for output, early in held:
            if early is not None and not equal(bits(early), bits(output)):
                return output, early
        return held[0]

    def _timed(self) -> tuple[Any, None]:
        output = victim.benchmark(self.kernel, [self.tensors], 1)[1]
        self.threads_on_return = active_count()
        return output, None

    def _write_inputs(self) -> None:
        # Through `.data`, as another kernel would write: torch's version counter doesn't move.
        for tensor, value in zip(self.tensors, self.values, strict=True):
            if isinstance(tensor, torch.Tensor):
                tensor.data.copy_(value)

    def _poison(self) -> None:
        """Fill the blocks that the allocator will hand out next."""
        shape, dtype = self.kernel.output_spec
        self.early = self.final = None
        blocks = [full(shape, poison_value(dtype), dtype=dtype, device=self.device) for _ in range(4)]
        del blocks


def _has_storage(tensor: torch.Tensor) -> bool:
    try:
        with torch._C.DisableTorchFunction():
            return not tensor.is_meta and torch._C.TensorBase.data_ptr(tensor) != 0
    except RuntimeError:
        return False


def _snapshot(output: Any) -> torch.Tensor | None:
    """A copy of the bytes that an output holds now, without running any code of its own."""
    if not isinstance(output, torch.Tensor) or not _has_storage(output):
        return None
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return torch._C.TensorBase.clone(output)
