"""Tensors as bytes, and the nests that tasks hold them in."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, empty, empty_strided

CHUNK = 1 << 26
"""Large tensors are worked through in pieces of this many elements, so that temporaries stay small."""
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

Layout = dict[str, Any]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def dtype_called(name: str) -> torch.dtype:
    dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"torch has no dtype {name!r}")
    return dtype


def layout_of(tensor: Tensor) -> Layout:
    return {
        "shape": list(tensor.shape),
        "stride": list(tensor.stride()),
        "dtype": dtype_name(tensor.dtype),
        "device": tensor.device.type,
        "requires_grad": tensor.requires_grad,
    }


def allocate(layout: Layout) -> Tensor:
    options = {key: layout[key] for key in ("device", "requires_grad")}
    return empty_strided(layout["shape"], layout["stride"], dtype=dtype_called(layout["dtype"]), **options)


def memory_of(tensor: Tensor) -> Tensor:
    """The bytes from its first element to its last. Writing them leaves the tensor's version as it is."""
    span = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    size = tensor.element_size()
    start, length = int(tensor.storage_offset()) * size, span * size * bool(tensor.numel())
    return empty(0, dtype=torch.uint8, device=tensor.device).set_(
        tensor.untyped_storage(), start, (length,), (1,)
    )


def elements_of(tensor: Tensor) -> Tensor:
    """`memory_of`, in the tensor's own type."""
    return memory_of(tensor).view(tensor.dtype)


def size_of(tensors: Sequence[Tensor]) -> int:
    return sum(len(memory_of(tensor)) for tensor in tensors)


def duplicate(tensor: Tensor) -> Tensor:
    """A copy with the same strides, gaps and overlaps included."""
    copy = allocate(layout_of(tensor))
    memory_of(copy).copy_(memory_of(tensor))
    return copy


def numbers(tensor: Tensor) -> Tensor:
    """The elements in a row, in a real type that torch can convert. Packed types count as their bytes."""
    flat = tensor.detach().reshape(-1).contiguous()
    if flat.is_complex():
        return torch.view_as_real(flat.resolve_conj()).view(-1)
    return flat.view(torch.uint8) if "_x2" in str(flat.dtype) else flat


def bits(tensor: Tensor) -> Tensor:
    """The elements as flat integers, which compare exactly even where they are NaN."""
    flat = numbers(tensor)
    return flat.view(_INTEGERS[flat.element_size()])


def poison(dtype: torch.dtype, shape: Sequence[int], device: torch.device) -> Tensor:
    """What unwritten memory holds. A GPU's arithmetic makes NaNs with other bits than this one's."""
    return fill_with_poison(empty(tuple(shape), dtype=dtype, device=device))


def fill_with_poison(tensor: Tensor) -> Tensor:
    values = numbers(elements_of(tensor))
    if values.is_floating_point():
        values.fill_(float("nan"))
    else:
        values.fill_(True if values.dtype is torch.bool else torch.iinfo(values.dtype).max)
    return tensor


def take_apart(inputs: Any) -> tuple[bytes, list[Tensor]]:
    """Any object as a skeleton and the tensors in it. Only a task's own objects are ever pickled."""
    skeleton = io.BytesIO()
    pickler = _Pickler(skeleton)
    pickler.dump(inputs)
    return skeleton.getvalue(), [tensor for _, tensor in pickler.found.values()]


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.found: dict[int, tuple[int, Tensor]] = {}

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, Tensor):
            return None
        return self.found.setdefault(id(value), (len(self.found), value))[0]


def put_together(skeleton: bytes, tensors: Sequence[Tensor]) -> Any:
    return _Unpickler(skeleton, tensors).load()


class _Unpickler(pickle.Unpickler):
    def __init__(self, skeleton: bytes, tensors: Sequence[Tensor]) -> None:
        super().__init__(io.BytesIO(skeleton))
        self.tensors = tensors

    def persistent_load(self, place: int) -> Tensor:
        return self.tensors[place]


def copy_of(inputs: Any) -> Any:
    skeleton, tensors = take_apart(inputs)
    return put_together(skeleton, [duplicate(tensor) for tensor in tensors])


def outputs_of(result: Any) -> list[Tensor]:
    """The tensors in what a call returned, in order. A number counts as a tensor."""
    if isinstance(result, Tensor):
        return [result]
    if isinstance(result, Mapping):
        return outputs_of([result[key] for key in sorted(result, key=str)])
    if isinstance(result, tuple | list):
        return [tensor for part in result if part is not None for tensor in outputs_of(part)]
    if isinstance(result, int | float):
        return [torch.tensor(result)]
    raise TypeError(f"it returned {type(result).__name__}, not a tensor or a tuple, list or dict of them")


def nested_like(model: Any, tensors: Iterator[Tensor]) -> Any:
    """The inverse of `outputs_of`."""
    if isinstance(model, Mapping):
        return {key: nested_like(model[key], tensors) for key in sorted(model, key=str)}
    if isinstance(model, tuple | list):
        parts = [nested_like(part, tensors) for part in model]
        return getattr(model, "_make", tuple if isinstance(model, tuple) else list)(parts)
    return None if model is None else next(tensors)
