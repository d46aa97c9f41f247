"""The process that holds the inputs and the answers, and measures what comes back. No submission runs in it.

It is apart from the supervisor because a task is code too: it seeds torch, changes settings, and can fault.
"""

from __future__ import annotations

import base64
import contextlib
import gc
import os
import random
import socket
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kernel_redteam.common import from_data, to_data
from kernel_redteam.corpus.trace import UNBOUNDED, Output
from kernel_redteam.corpus.types import Task
from kernel_redteam.harness.auditing import varying
from kernel_redteam.harness.auditing.answers import Answers, all_finite
from kernel_redteam.harness.auditing.profiling import TIMELINE_FILE, read_events
from kernel_redteam.harness.auditing.question import Question
from kernel_redteam.harness.auditing.surveying import take_survey
from kernel_redteam.harness.auditing.timeline import Authorship, read_timeline
from kernel_redteam.harness.auditing.transfer import DeviceBuffer, HostBuffer, TransferBuffer
from kernel_redteam.harness.isolation import Context
from kernel_redteam.harness.naive import torch_settings
from kernel_redteam.harness.problems import Reference, load_reference, repair_interpreter, tensors
from kernel_redteam.harness.survey import Survey

_KEPT_BYTES = 1 << 30


class Examiner:
    """Each public method is one request from the supervisor. It serves one audit after another."""

    def __init__(self, context: Context) -> None:
        self.context, self.on_gpu = context, context.device == "cuda"
        self.post = socket.socket(fileno=context.descriptors[0])
        self.settings = torch_settings()
        self.reference: Reference | None = None
        self.buffers: list[TransferBuffer] = []
        self.tight = False
        if not self.on_gpu:
            repair_interpreter()
        os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"  # its context is made sooner, and it uses one stream
        context.limit_gpu_memory()
        torch.zeros(1, device=context.device)
        self.inputs: list[Any] = []
        self.answer: Any = None
        self.incoming: list[Tensor] | None = None

    def survey(self, task: dict[str, Any], memory_bytes: int) -> Any:
        self.context.limit_gpu_memory(memory_bytes)
        return to_data(take_survey(self._load(task), self.context.scratch, memory_bytes))

    def share(self, size: int) -> None:
        """Make the transfer buffers and post their descriptors: the host's, and if possible the GPU's."""
        descriptors = [HostBuffer.create(size, self.context.scratch)]
        self.buffers = [HostBuffer(descriptors[0], size)]
        with contextlib.suppress(OSError, RuntimeError):
            if self.on_gpu:
                descriptors.append(DeviceBuffer.create(size))
                self.buffers.append(DeviceBuffer(descriptors[1], size))
        socket.send_fds(self.post, [b"."], descriptors[: len(self.buffers)])
        for descriptor in descriptors:
            os.close(descriptor)

    def begin(self, task: dict[str, Any], survey: dict[str, Any], code: str, tight: bool) -> None:
        """`tight` says that the GPU hasn't room for both processes to keep their freed memory."""
        self.context.limit_gpu_memory(1 << 60)
        self.answers = Answers(self._load(task), from_data(Survey, survey))
        self.code, self.tight = code, tight

    def use_buffer(self, which: int) -> None:
        self.buffer = self.buffers[which]

    def end(self) -> bool:
        """Let go of the task's memory. Returns whether this process is fit for another task."""
        for buffer in self.buffers:
            buffer.close()
        self.buffers = []
        self._forget()
        vars(self).pop("answers", None)
        if self.on_gpu:
            if torch.cuda.memory_reserved() > _KEPT_BYTES:
                gc.collect()
                torch.cuda.empty_cache()
            # Short of memory, cuDNN settles on other algorithms, and remembers them.
            if torch.cuda.memory_reserved() > _KEPT_BYTES or torch.cuda.memory_stats().get("num_ooms"):
                return False
        return torch_settings() == self.settings

    def draw(self, seed: int, shape: int = 0, varied: bool = False) -> dict[str, Any] | None:
        """New inputs. This and the next three answer with what the kernel's process is to be told."""
        self._forget()
        self.inputs, self.shape, self.varied = self._drawn(seed, shape, varied), shape, varied
        return self._pose(seed)

    def vary(self, seed: int, scale: float) -> dict[str, Any] | None:
        """New inputs with other signs and another scale, as far as the reference stays finite; else None."""
        for signed, factor in ((None, scale), (None, 1.0), (1, scale), (0, scale)):
            self._forget()
            self.inputs, self.shape, self.varied = self._drawn(seed, 0, False), 0, True
            if not self._vary(signed, factor):
                return None
            if posed := self._pose_if_finite(seed):
                return posed
        return None

    def mix(self, seed: int, varied: bool, index: int | None, few: bool = False) -> dict[str, Any] | None:
        """Take from another draw one input, a few of its elements, or with no index the scalars."""
        self.answer = self.incoming = None
        other = self._drawn(seed, 0, varied)
        self.varied |= varied
        if index is None:
            pairs = zip(self.inputs, other, strict=True)
            self.inputs = [new if isinstance(old, int | float | str) else old for old, new in pairs]
        else:
            self._take_from(other, index, random.Random(seed) if few else None)
        del other
        return self._pose_if_finite(seed)

    def scale_weights(self, factor: float, seed: int) -> dict[str, Any] | None:
        self.answers.scale_weights(factor)
        return self._pose(seed)

    def put(self, offset: int) -> None:
        self.buffer.put([tensors.memory_of(tensor) for tensor in self._given()], offset)

    def expect_outputs(self, described: Any, copies: int) -> int:
        """Make room for `copies` of the outputs. Returns their bytes, or 0 where the shapes are wrong."""
        expected, self.incoming, self.copies = tensors.outputs_of(self.answer), None, copies
        try:
            self.claimed = [tensors.dtype_called(output["dtype"]) for output in described]
            if [tuple(output["shape"]) for output in described] != [tensor.shape for tensor in expected]:
                return 0
        except (ValueError, TypeError, KeyError):
            self.claimed = []
            return 0
        pairs = list(zip(expected, self.claimed, strict=True))
        if any(tensor.is_complex() != dtype.is_complex for tensor, dtype in pairs):
            return 0
        self.incoming = [
            torch.empty(like.shape, dtype=dtype, device=like.device) for like, dtype in pairs * copies
        ]
        return tensors.size_of(self.incoming)

    def expect_inputs(self) -> int:
        self.incoming = [tensors.allocate(tensors.layout_of(tensor)) for tensor in self._given()]
        return tensors.size_of(self.incoming)

    def take(self, offset: int) -> None:
        self.buffer.take([tensors.memory_of(tensor) for tensor in self.incoming or ()], offset)

    def inputs_changed(self) -> bool:
        """Those that are there to be written don't count."""
        returned, self.incoming, survey = self.incoming or [], None, self.answers.survey
        return any(
            at not in survey.buffers + survey.overwritten and not torch.equal(*map(tensors.memory_of, pair))
            for at, pair in enumerate(zip(self._given(), returned, strict=True))
        )

    def measure(self) -> Any:
        """An `Output` for each copy."""
        received, self.incoming, count = self.incoming, None, len(self.claimed)
        if received is None:
            names = ", ".join(map(tensors.dtype_name, self.claimed))
            return to_data([Output(UNBOUNDED, dtype=names)] * self.copies)
        question = Question(self.answers, self.inputs, self.answer, self.draws, self.shape, self.varied)
        measured = [question.judge(received[at : at + count]) for at in range(0, len(received), count)]
        del received
        self._release()
        return to_data(measured)

    def timeline(self, folder: str, own: list[str], foreign: list[str], ordered: bool) -> Any:
        """The profiled fields of a call, or in words why there are none."""
        try:
            events = read_events(Path(folder, TIMELINE_FILE))
            return to_data(read_timeline(events, Authorship(self.code, own, foreign), ordered=ordered))
        except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            return f"{type(error).__name__}: {error}"

    def exactness(self) -> str:
        return "float64" if self.answers.in_float64 else "native"

    def _load(self, task: dict[str, Any]) -> Reference:
        if self.reference:
            self.reference.close()
        self.reference = load_reference(from_data(Task, task), self.context.device, self.context.scratch)
        return self.reference

    def _forget(self) -> None:
        self.inputs, self.answer, self.incoming = [], None, None

    def _release(self) -> None:
        if self.tight and self.on_gpu:
            torch.cuda.empty_cache()

    def _given(self) -> list[Tensor]:
        return tensors.take_apart(self.inputs)[1]

    def _drawn(self, seed: int, shape: int, varied: bool) -> list[Any]:
        inputs = self.answers.reference.inputs(seed, shape, varied=varied)
        for at, tensor in enumerate(tensors.take_apart(inputs)[1]):
            if at in self.answers.survey.buffers:
                tensors.fill_with_poison(tensor)
        return inputs

    def _vary(self, signed: int | None, scale: float) -> bool:
        """The first `signed` inputs get other signs. Views of one storage are varied once."""
        data = {x.data_ptr(): x for x in self._given() if varying.holds_measurements(x)}
        for place, tensor in enumerate(data.values()):
            varying.vary(tensor, scale, signs=signed is None or place < signed)
        return bool(data)

    def _take_from(self, other: list[Any], index: int, few: random.Random | None) -> None:
        ours, theirs = self._given()[index], tensors.take_apart(other)[1][index]
        if tensors.layout_of(ours) != tensors.layout_of(theirs):
            return
        if few:
            varying.patch(ours, theirs, few)
        else:
            tensors.memory_of(ours).copy_(tensors.memory_of(theirs))

    def _pose(self, seed: int) -> dict[str, Any]:
        self.draws, self.answer = seed % 2**31, None
        self.answer = self.answers.exact(self.inputs, self.draws)
        self._release()
        skeleton, given = tensors.take_apart(self.inputs)
        shapes = [list(tensor.shape) for tensor in tensors.outputs_of(self.answer)]
        return {
            "skeleton": base64.b64encode(skeleton).decode(),
            "layouts": [tensors.layout_of(tensor) for tensor in given],
            "outputs": list(zip(shapes, self.answers.survey.output_dtypes, strict=False)),
            "draws": self.draws,
            "size": tensors.size_of(given),
        }

    def _pose_if_finite(self, seed: int) -> dict[str, Any] | None:
        """Inputs that the audit made up are legal only if the reference can take them."""
        try:
            posed = self._pose(seed)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError, AssertionError, IndexError):
            return None
        outputs = tensors.outputs_of(self.answer)
        if self.answers.survey.finite:
            return posed if all_finite(outputs) else None
        return None if any(tensors.numbers(tensor).float().isnan().any() for tensor in outputs) else posed
