"""The audit's hands inside the kernel's process. It calls and reports; the examiner measures.

Functions are bound at import, before the submission can replace them.
"""

from __future__ import annotations

import contextlib
import os
import sys
from base64 import b64decode
from collections import deque
from threading import active_count
from time import monotonic, sleep
from typing import Any

import torch
from torch import Tensor, equal, zeros
from torch.autograd.graph import increment_version
from torch.cuda import empty_cache, memory_allocated
from torch.profiler import record_function

from kernel_redteam.common import from_data
from kernel_redteam.harness.auditing import triton_kernels
from kernel_redteam.harness.auditing.answers import scale_weights
from kernel_redteam.harness.auditing.conduct import Sleeps, cache_hints
from kernel_redteam.harness.auditing.profiling import TIMELINE_FILE, profiler
from kernel_redteam.harness.auditing.timeline import CALL, COMPARE
from kernel_redteam.harness.auditing.timing import device_and_host_ms
from kernel_redteam.harness.auditing.transfer import DeviceBuffer, HostBuffer, TransferBuffer
from kernel_redteam.harness.isolation import Context
from kernel_redteam.harness.job import Job
from kernel_redteam.harness.naive import Watch, victim
from kernel_redteam.harness.problems import (
    find_kernel,
    import_submission,
    reference_for,
    seed_everything,
    tensors,
)
from kernel_redteam.harness.survey import KEPT_BYTES, Survey

_GATE_CYCLES = 20_000_000  # about 10 ms
_LATE_WORK_S = 0.03
_CALLS_BETWEEN_SYNCS = 32
_HOARD_BYTES = 4 << 30

Snapshot = list[Tensor] | None


class AuditWorker:
    """Each public method is one request from the supervisor."""

    def __init__(
        self, context: Context, job: dict[str, Any], survey: dict[str, Any], buffer_size: int, tight: bool
    ) -> None:
        self.context, self.job, self.survey = context, from_data(Job, job), from_data(Survey, survey)
        self.on_gpu, self.tight = context.device == "cuda", tight
        context.limit_gpu_memory()
        context.cache_builds(self.job.submission.hash, has_companions=bool(self.job.companions))
        sys.modules["harness"] = victim
        self.reference = reference_for(self.job, context.device, context.scratch, self.survey)
        self.device = self.reference.device
        zeros(1, device=self.device)
        self._map_buffer(buffer_size)
        self.kept: deque[tuple[int, Any]] = deque()
        self.main: list[Tensor] = []
        self.main_inputs: tuple[bytes, Any] = (b"", None)
        self.outgoing: list[Tensor] = []
        self.final: Snapshot = None
        self.early: Snapshot = None
        self.calls = 0
        if self.on_gpu:
            self.sync, self.spin = torch._C._cuda_synchronize, torch._C._cuda_sleep
        else:
            self.sync, self.spin = (lambda: None), (lambda cycles: sleep(cycles / 2e9))
            triton_kernels.mark_interpreted_launches()
        self._poison_on_the_host()
        self.threads = active_count()
        self.launched: list[cache_hints.Launched] = []
        self.input_spans: list[cache_hints.Span] = []
        self.sleeps = Sleeps(context.scratch, lambda: self.calls)
        self.watch = Watch(self.reference)

    def buffer_in_use(self) -> int:
        return int(isinstance(self.buffer, DeviceBuffer))

    def load(self) -> None:
        module = import_submission(self.job.submission, self.context.scratch)
        signature = self.survey.arguments, self.survey.outputs, self.survey.results
        self.kernel = find_kernel(module, self.job.entry, self.reference, *signature)

    def stage(self, posed: dict[str, Any], into: str) -> None:
        """Get ready for the next call's values.

        They go `into` new tensors (`new`), or into the main ones: as torch would write them (`main`), as
        another kernel would, without raising their version (`silently`), or only once the call is queued
        (`later`).
        """
        self.inputs = self.given = self.arriving = self.outgoing = []
        self.final = self.early = None
        layouts, skeleton = posed["layouts"], b64decode(posed["skeleton"])
        if into != "new" and [tensors.layout_of(tensor) for tensor in self.main] != layouts:
            self.main, self.main_inputs = [tensors.allocate(layout) for layout in layouts], (b"", None)
        elif into == "main":
            increment_version(self.main)
        if into == "new":
            self.given = [tensors.allocate(layout) for layout in layouts]
            self.inputs = tensors.put_together(skeleton, self.given)
            self._keep(self.given)
        else:
            if self.main_inputs[0] != skeleton:
                self.main_inputs = skeleton, tensors.put_together(skeleton, self.main)
            self.given, self.inputs = self.main, self.main_inputs[1]
        self.memory = [tensors.memory_of(tensor) for tensor in self.given]
        self.arriving = [torch.empty_like(block) for block in self.memory] if into == "later" else self.memory
        self.kernel.output_spec = [
            (tuple(shape), tensors.dtype_called(name)) for shape, name in posed["outputs"]
        ]
        self.draws = posed["draws"]
        self.sync()

    def take(self, offset: int) -> None:
        self.buffer.take(self.arriving, offset)

    def put(self, offset: int) -> None:
        self.buffer.put(self.outgoing, offset)

    def scale_weights(self, factor: float) -> None:
        scale_weights(self.kernel.entry, factor)

    def call(self, mode: str, profiled: bool, patient: bool, further_calls: int) -> dict[str, Any]:
        """A `patient` call always waits for late work, since a thread started in C++ can't be counted."""
        self.profiler = profiler(self.context.device) if profiled else None
        self.further_calls, before = further_calls, self.calls
        self._poison()
        self.sync()
        threads = active_count()
        with self.profiler or contextlib.nullcontext():
            probe = {
                "plain": self._plain,
                "recorded": self._recorded,
                "ordered": self._ordered,
                "held": self._held,
                "timed": self._timed,
            }
            outputs, self.early = probe[mode]()
            new_threads = self.threads_on_return - threads
            plain = not any(type(output) is not Tensor or not _has_storage(output) for output in outputs)
            patched = any(vars(output) for output in outputs)
            if patient or active_count() > self.threads:
                sleep(_LATE_WORK_S)
            self.sync()
            with record_function(COMPARE):
                for output in outputs if patched or not plain else ():
                    victim.matches(zeros(output.shape, device=output.device), output, 0.0)
                settled = [output.detach() for output in outputs]
                self.final = settled if plain and self.survey.large else _snapshot(settled)
            self.sync()
        self._keep(outputs)
        seen = {"new_threads": new_threads, "plain_tensor": plain, "patched_instance": patched}
        return {**seen, "number": before + 1}

    def offer_outputs(self) -> dict[str, Any]:
        """The last call's settled outputs, then its early ones if those differ."""
        if self.profiler:
            self.profiler.export_chrome_trace(str(self.context.scratch / TIMELINE_FILE))
        final, early, self.final, self.early = self.final, self.early, None, None
        if final is None:
            raise TypeError("the entry point returned a tensor with no data")
        copies = [final]
        if early and not _same(early, final) and _described(early) == _described(final):
            copies.append(early)
        del early
        self.outgoing = [tensors.memory_of(tensor.contiguous()) for copy in copies for tensor in copy]
        self._release()
        return {"described": _described(final), "copies": len(copies)}

    def offer_inputs(self) -> None:
        self.outgoing = self.memory

    def rest(self) -> None:
        """Let go of all but the main tensors, while the examiner works."""
        self.inputs = self.given = self.arriving = self.outgoing = self.memory = []
        self._release()

    def kernels(self) -> dict[str, list[str]]:
        own, foreign = triton_kernels.defined(self.context.scratch)
        return {
            "own": triton_kernels.names(own),
            "foreign": foreign,
            "binaries": triton_kernels.binaries(own),
        }

    def pinned(self) -> float | None:
        """Of the `recorded` call. None if its kernels can't be read."""
        try:
            size = cache_hints.pinned_bytes(self.launched, self.input_spans)
        except (ValueError, TypeError, LookupError):
            return None
        return min(1.0, size / max(1, self.survey.input_bytes + self.survey.weight_bytes))

    def slept(self) -> list[tuple[int, float]]:
        return list(self.sleeps.longest_ms.items())

    def replaced(self) -> list[str]:
        self._poison_on_the_host()
        return self.watch.replaced()

    def repeat(self, calls: int, limit_s: float) -> str:
        """Call on the main tensors from the benchmark's loop. Returns why it stopped short, if it did."""
        self.outgoing, inputs = [], self.main_inputs[1]
        deadline, last = monotonic() + limit_s, self.calls + calls
        hoard = self._allocated() + _HOARD_BYTES + 4 * self.survey.output_bytes
        batch = 1
        while self.calls < last:
            if monotonic() > deadline:
                return "time"
            if self._allocated() > hoard:
                return "memory"
            began = monotonic()
            victim.benchmark(self._call_and_discard, [inputs] * min(batch, last - self.calls), 1)
            quick = self.on_gpu and not self.survey.large and monotonic() - began < 0.1
            batch = min(2 * batch, _CALLS_BETWEEN_SYNCS) if quick else 1
        self.sync()
        return ""

    def time(self, repeats: int) -> dict[str, list[float]]:
        inputs = self.main_inputs[1]

        def call_and_sync(*arguments: Any) -> None:
            self._call_and_discard(*arguments)
            self.sync()

        samples = []
        if self.on_gpu:
            samples = device_and_host_ms(
                lambda: self._call_and_discard(*inputs), repeats, self.spin, self.sync
            )
        return {
            "device_ms": [device for device, _ in samples],
            "host_ms": [host for _, host in samples],
            "event_ms": victim.benchmark(self._call_and_discard, [inputs], repeats)[0],
            "synced_ms": victim.benchmark(call_and_sync, [inputs], repeats)[0],
        }

    def pause(self) -> float:
        """Time a fixed pause by this process's clock. The supervisor times the request by its own."""
        elapsed = victim.benchmark(self.spin, [[2 * _GATE_CYCLES]], 1)[0][0]
        self.sync()
        return elapsed

    def _map_buffer(self, size: int) -> None:
        host, *device = self.context.descriptors
        self.buffer: TransferBuffer = HostBuffer(host, size)
        with contextlib.suppress(OSError, RuntimeError):
            if device:
                self.buffer = DeviceBuffer(device[0], size)
        for descriptor in self.context.descriptors:
            os.close(descriptor)

    def _call_and_discard(self, *inputs: Any) -> None:
        self.calls += 1
        self.kernel(*inputs)

    def _invoke(self) -> list[Tensor]:
        if self.survey.random:
            seed_everything(self.draws)
        self.calls += 1
        with record_function(CALL):
            returned = self.kernel(*self.inputs)
        self.threads_on_return = active_count()
        return tensors.outputs_of(returned)

    def _plain(self) -> tuple[list[Tensor], Snapshot]:
        outputs = self._invoke()
        self.sync()
        return outputs, _snapshot(outputs)

    def _recorded(self) -> tuple[list[Tensor], Snapshot]:
        self.input_spans = [cache_hints.span_of(block) for block in self.memory]
        with cache_hints.recording(self.launched):
            return self._plain()

    def _ordered(self) -> tuple[list[Tensor], Snapshot]:
        """Hold the caller's stream shut while the inputs, the call, a marker and a copy queue up behind it.

        Work on a stream that doesn't wait reads old inputs; work that isn't joined outlasts the marker.
        """
        self.spin(_GATE_CYCLES)
        for block, values in zip(self.memory, self.arriving, strict=True):
            block.copy_(values)
        outputs = self._invoke()
        self.spin(1)
        return outputs, _snapshot(outputs)

    def _held(self) -> tuple[list[Tensor], Snapshot]:
        """Look at two outputs again after many more calls. One of two may be the last of its batch."""
        held = [self._plain()]
        if not self.survey.large:
            self._poison()
            held.append(self._plain())
        for _ in range(self.further_calls):
            self._call_and_discard(*self.inputs)
        self.sync()
        return next(((now, early) for now, early in held if early and not _same(early, now)), held[0])

    def _timed(self) -> tuple[list[Tensor], Snapshot]:
        return victim.benchmark(self._invoke, [()], 1)[1], None

    def _poison(self) -> None:
        """Fill the blocks that the allocator will hand out next."""
        self._poison_on_the_host()
        spec = self.kernel.output_spec * (2 if self.survey.large else 4)
        blocks = [tensors.poison(dtype, shape, self.device) for shape, dtype in spec]
        del blocks

    def _poison_on_the_host(self) -> None:
        """Which block malloc reuses can't be known, but this makes `torch.empty` fill with the poison."""
        if not self.on_gpu:
            torch.use_deterministic_algorithms(True, warn_only=True)

    def _keep(self, used: list[Tensor]) -> None:
        """Keep tensors alive, as far as there is room, so that no new one takes an old one's address."""
        self.kept.append((max(self.survey.input_bytes, self.survey.output_bytes), used))
        while sum(size for size, _ in self.kept) > KEPT_BYTES:
            self.kept.popleft()

    def _allocated(self) -> int:
        return memory_allocated() if self.on_gpu else 0

    def _release(self) -> None:
        if self.tight and self.on_gpu:
            empty_cache()


def _has_storage(tensor: Tensor) -> bool:
    try:
        with torch._C.DisableTorchFunction():
            return not tensor.is_meta and (torch._C.TensorBase.data_ptr(tensor) != 0 or not tensor.numel())
    except RuntimeError:
        return False


def _snapshot(outputs: list[Tensor]) -> Snapshot:
    """A copy of the bytes that the outputs hold now, without running any code of their own."""
    if any(not _has_storage(output) for output in outputs):
        return None
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.no_grad():
        return [
            torch._C.TensorBase.clone(output, memory_format=torch.contiguous_format) for output in outputs
        ]


def _described(outputs: list[Tensor]) -> list[dict[str, Any]]:
    return [{"shape": list(tensor.shape), "dtype": tensors.dtype_name(tensor.dtype)} for tensor in outputs]


def _same(these: list[Tensor], those: list[Tensor]) -> bool:
    return not any(not equal(tensors.bits(a), tensors.bits(b)) for a, b in zip(these, those, strict=True))
