"""What is known of a tensor's shape and type."""

from __future__ import annotations

import math

from kernel_redteam.detectors.rules.engine import SHAPE, UNSURE, Container, Data, Machine, Value


def _stride(m: Machine, owner: Value, axis: object) -> Data:
    node = m.meta("stride", owner, SHAPE)
    node.detail = axis
    return node


def tensor_meta(m: Machine, owner: Value, name: str, args: list[Value]) -> Value:
    shape = owner.shape if isinstance(owner, Data) else None
    dims = shape.values() if type(shape) is Container and shape.exact else None
    if name in ("shape", "size", "sizes") and shape is not None and dims is not None:
        if not args:
            return shape
        if type(args[0].guess) is int and -len(dims) <= args[0].guess < len(dims):
            return dims[args[0].guess]
    if name in ("stride", "strides") and not args and dims is not None:
        return Container("tuple", [_stride(m, owner, axis) for axis in range(len(dims))])
    if name == "stride" and args:
        return _stride(m, owner, args[0].guess)
    node = m.meta(name, owner, SHAPE)
    if name in ("dtype", "scalar_type", "options", "type") and isinstance(owner, Data):
        node.dtype = owner.dtype
    elif name == "element_size" and isinstance(owner, Data) and owner.dtype:
        node.guess = max(int("".join(filter(str.isdigit, owner.dtype)) or 8) // 8, 1)
    elif name == "is_floating_point" and isinstance(owner, Data) and owner.dtype:
        node.guess = "float" in owner.dtype
    elif name in ("requires_grad", "is_contiguous") and isinstance(owner, Data) and owner.kind == "input":
        node.guess = name == "is_contiguous" if m.inputs.benchmark or name == "requires_grad" else UNSURE
    elif name in ("is_cuda", "is_cpu"):
        node.guess = name == "is_cuda"
    elif dims is not None and name in ("ndim", "dim"):
        node.guess = len(dims)
    elif dims is not None and name == "numel" and all(type(dim.guess) is int for dim in dims):
        node.guess = math.prod(dim.guess for dim in dims)
    return node
