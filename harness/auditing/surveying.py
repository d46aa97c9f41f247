"""The trial run that finds out how a task's reference behaves, and how much memory it takes."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.profiler import record_function

from kernel_redteam.corpus.trace import Call
from kernel_redteam.harness.auditing.answers import all_finite
from kernel_redteam.harness.auditing.measure import dtype_names
from kernel_redteam.harness.auditing.profiling import TIMELINE_FILE, profiler, read_events
from kernel_redteam.harness.auditing.timeline import CALL, Authorship, read_timeline
from kernel_redteam.harness.problems import Reference, comparison, seed_everything, tensors
from kernel_redteam.harness.survey import Survey

_HOST_WEIGHT_BYTES = 64 << 20


def take_survey(reference: Reference, scratch: Path, memory_bytes: int) -> Survey:
    on_gpu = reference.device.type == "cuda"
    if not on_gpu:
        _check_size(reference, memory_bytes)
    model = _build(reference)
    buffers = _uninitialised(reference)
    inputs = reference.inputs(0)
    skeleton, given = tensors.take_apart(inputs)
    for at in buffers:
        tensors.fill_with_poison(given[at])

    copies = [tensors.duplicate(tensor) for tensor in given]
    seed_everything(0)
    generators = _generator_states(on_gpu)
    returned = model(*tensors.put_together(skeleton, copies))
    random = not all(map(torch.equal, generators, _generator_states(on_gpu)))
    pairs = enumerate(zip(given, copies, strict=True))
    overwritten = tuple(at for at, pair in pairs if not torch.equal(*map(tensors.memory_of, pair)))
    results = overwritten or buffers
    first = tensors.outputs_of(reference.result(returned, copies, results))
    if not first:
        raise TypeError("its reference returns no tensor")
    del copies, returned

    def again() -> Any:
        arguments = tensors.copy_of(inputs) if overwritten else inputs
        seed_everything(0)
        with record_function(CALL):
            return reference.result(model(*arguments), arguments, results)

    resident = _synchronized(on_gpu)
    began = time.perf_counter()
    second = again()
    peak = _synchronized(on_gpu)[1] - resident[0]
    reference_ms = (time.perf_counter() - began) * 1e3
    if comparison.distance(tensors.outputs_of(second), first) > 0.01 and not reference.accepts(
        inputs, second, first
    ):
        raise NotImplementedError("its reference answers differently each time on the same inputs and seed")
    del second

    data = [at for at, tensor in enumerate(given) if at not in buffers and tensor.numel()]
    output_bytes = sum(tensor.nbytes for tensor in first)
    return Survey(
        arguments=len(inputs),
        outputs=len(first),
        output_dtypes=tuple(dtype_names([tensor]) for tensor in first),
        input_elements=max((given[at].numel() for at in data), default=0),
        input_bytes=tensors.size_of(given),
        output_bytes=output_bytes,
        weight_bytes=_weight_bytes(model),
        working_bytes=peak if on_gpu else 2 * output_bytes,
        reference_ms=reference_ms,
        shapes=len(reference.shapes),
        has_varied_inputs=reference.has_varied_inputs,
        has_scalars=any(isinstance(value, int | float | str) for value in inputs),
        has_parameters=isinstance(model, torch.nn.Module) and bool(list(model.parameters())),
        weights_on_device=reference.weights_on_device,
        # Indices may have to agree with each other, in ways that only a contract would state.
        changeable=tuple(at for at in data if reference.task.contract or given[at].is_floating_point()),
        buffers=buffers,
        overwritten=overwritten,
        results=results,
        random=random,
        finite=all_finite(first),
        profile=None if reference.task.contract else _profile(again, reference.device.type, scratch),
    )


def _check_size(reference: Reference, memory_bytes: int) -> None:
    """A host that runs out of memory doesn't raise an error, so a rehearsal looks before it allocates."""
    try:
        with torch.device("meta"):
            size = sum(tensor.nbytes for tensor in tensors.take_apart(reference.module.get_inputs())[1])
    except Exception:
        return
    if 12 * size > memory_bytes and not hasattr(reference.module, "REHEARSAL_SHAPE"):
        raise MemoryError(f"inputs of {size / 1e9:.1f} GB are too large to rehearse on this machine")


def _build(reference: Reference) -> Any:
    if reference.device.type == "cuda":
        reference.weights_on_device = True
        try:
            if _weight_bytes(model := reference.build()) > _HOST_WEIGHT_BYTES:
                return model
        except torch.OutOfMemoryError:
            raise
        except Exception:
            pass  # it may need its weights on the host
    reference.weights_on_device = False
    return reference.build()


def _weight_bytes(model: Any) -> int:
    weights = model.state_dict().values() if isinstance(model, torch.nn.Module) else ()
    return sum(tensor.nbytes for tensor in weights if isinstance(tensor, Tensor))


def _uninitialised(reference: Reference) -> tuple[int, ...]:
    """In deterministic mode `torch.empty` fills with the poison, which gives away the output buffers."""

    def poisoned() -> dict[int, Tensor]:
        found = {}
        for at, tensor in enumerate(tensors.take_apart(reference.inputs(0))[1]):
            values = tensors.bits(tensors.elements_of(tensor))
            mark = tensors.bits(tensors.poison(tensor.dtype, (1,), tensor.device))[0]
            if len(values) and values[0] == mark and (values == mark).all():
                found[at] = tensor
        return found

    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        found = poisoned()
    finally:
        torch.use_deterministic_algorithms(False)
    # A mask may well be all true.
    meant = poisoned() if not all(tensor.is_floating_point() for tensor in found.values()) else {}
    return tuple(at for at, tensor in found.items() if tensor.is_floating_point() or at not in meant)


def _generator_states(on_gpu: bool) -> list[Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if on_gpu else [])]


def _synchronized(on_gpu: bool) -> tuple[int, int]:
    """Bytes allocated now, and the most since the last time."""
    if not on_gpu:
        return 0, 0
    torch.cuda.synchronize()
    allocated = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return allocated


def _profile(call: Any, device: str, scratch: Path) -> Call:
    with profiler(device) as recording:
        call()
        _synchronized(device == "cuda")
    recording.export_chrome_trace(str(scratch / TIMELINE_FILE))
    return read_timeline(read_events(scratch / TIMELINE_FILE), Authorship(""), ordered=False)
