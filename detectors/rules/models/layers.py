"""torch.nn's layers, and the hooks and parts that an author puts in them."""

from __future__ import annotations

import re

from kernel_redteam.detectors.rules.engine import (
    NONE,
    SHAPE,
    SPREAD,
    Builtin,
    Container,
    Data,
    Function,
    Instance,
    Machine,
    Member,
    Partial,
    Value,
    leaves,
)
from kernel_redteam.detectors.rules.gpu import library_op, tensor_attribute
from kernel_redteam.detectors.rules.languages import word_set
from kernel_redteam.detectors.rules.objects import get_attribute, known_items, set_attribute

RETURN_THE_MODULE = word_set("to cuda cpu eval train half float double bfloat16 requires_grad_ type")
_HAS_PARTS = re.compile(r"Transformer|Attention|Model|^[a-z]")
_PASS_THROUGH = ("Identity", "Flatten", "Unflatten")


def hook_forward(m: Machine, module: Value, kind: str, hook: Value) -> Value:
    """Wrap a module's `forward`, as a hook before or after it does."""
    inner = get_attribute(m, module, "forward")

    def forward(args: list[Value], kwargs: dict[str, Value]) -> Value:
        if "pre" in kind:
            changed = m.apply(hook, [module, Container("tuple", args)])
            args = args if changed.guess is None else known_items(changed) or [changed]
        plain = type(inner) is Member and isinstance(module, Data)
        result = library_op(m, "a layer", args) if plain else m.apply(inner, args, kwargs)
        changed = NONE if "pre" in kind else m.apply(hook, [module, Container("tuple", args), result])
        return result if changed.guess is None else changed

    set_attribute(m, module, "forward", Builtin(forward))
    return m.unknown()


def layer_method(m: Machine, layer: Data, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if name in RETURN_THE_MODULE:
        return layer
    if name in ("forward", "__call__", "_conv_forward"):
        return call_layer(m, layer, args[:1], {})
    if name.startswith("register_forward") and args:
        return hook_forward(m, layer, name, args[0])
    if name in ("children", "named_children") and not _HAS_PARTS.search(layer.name):
        return Container("list")
    if name in ("parameters", "buffers"):
        return Container("list", [tensor_attribute(m, layer, "weight")])
    return m.unknown(name=name)


def make_layer(m: Machine, path: str, args: list[Value]) -> Value:
    name = path.rpartition(".")[2]
    if name in ("ModuleList", "ParameterList", "ModuleDict", "ParameterDict"):
        return (
            args[0]
            if args and type(args[0]) is Container
            else Container("dict" if "Dict" in name else "list")
        )
    if name == "Sequential":
        named = len(args) == 1 and type(args[0]) is Container and args[0].kind != "sequential"
        return Container("sequential", args[0].values() if named and type(args[0]) is Container else args)
    node = m.data("layer", name)
    node.detail = [
        leaf for leaf in leaves(args) if _is_own_code(leaf) or getattr(leaf, "kind", "") == "layer"
    ]
    return node


def size_layer(m: Machine, layer: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """Give a linear or convolutional layer the sizes that a test may ask it for."""
    if not isinstance(layer, Data) or not (layer.name == "Linear" or layer.name.startswith("Conv")):
        return layer
    names = ("in_features", "out_features") if layer.name == "Linear" else ("in_channels", "out_channels")
    given = dict(zip(names, args, strict=False)) | kwargs
    if not all(type(given.get(name, NONE).guess) is int for name in names):
        return layer
    weight = tensor_attribute(m, layer, "weight")
    assert layer.attrs is not None and isinstance(weight, Data)
    for name in names:
        layer.attrs[name] = size = m.meta("dimension", weight, SHAPE)
        size.guess = given[name].guess
    if layer.name == "Linear":
        weight.shape = Container("tuple", [layer.attrs[name] for name in reversed(names)])
    return layer


def _is_own_code(value: Value) -> bool:
    return isinstance(value, (Function, Partial, Instance))


def _through_parts(m: Machine, layer: Data, value: Value, depth: int = 3) -> Value:
    """A library's layer calls the activation or submodule that the author put into it."""
    parts = [*(layer.detail or ()), *leaves(layer.attrs.values() if layer.attrs else ())]
    for part in parts[:8]:
        if _is_own_code(part):
            value = m.apply(part, [], {SPREAD: value})
        elif isinstance(part, Data) and part.kind == "layer" and depth:
            value = _through_parts(m, part, value, depth - 1)
    return value


def call_layer(m: Machine, layer: Data, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if layer.attrs and "forward" in layer.attrs:
        return m.apply(layer.attrs["forward"], args, kwargs)
    if layer.name in _PASS_THROUGH and args:
        return m.view(layer.name, args[0])
    operands = [*args, *kwargs.values(), tensor_attribute(m, layer, "weight")]
    return _through_parts(m, layer, library_op(m, layer.name, operands))
