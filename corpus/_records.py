"""Frozen dataclasses to and from JSON-shaped data, with errors that name the field."""

from __future__ import annotations

import dataclasses
import enum
import functools
import types
import typing
from typing import Any, TypeVar, cast

T = TypeVar("T")


def to_data(value: Any) -> Any:
    """`value` as lists, dicts and scalars."""
    if dataclasses.is_dataclass(value):
        return {field.name: to_data(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: to_data(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_data(item) for item in value]
    return value.value if isinstance(value, enum.Enum) else value


def from_data(kind: type[T], data: object, where: str = "") -> T:
    """Build `kind` from `data`, or raise a ValueError that says which field is wrong."""
    return cast(T, _decode(kind, data, where))


@functools.cache
def _hints(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _decode(kind: Any, data: Any, where: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return data
    if origin is types.UnionType:
        return None if data is None else _decode(arguments[0], data, where)
    if origin is tuple:
        _expect(data, (list, tuple), "a list", where)
        return tuple(_decode(arguments[0], item, f"{where}[{i}]") for i, item in enumerate(data))
    if origin is dict:
        _expect(data, (dict,), "a mapping", where)
        return {key: _decode(arguments[1], item, f"{where}.{key}") for key, item in data.items()}
    if dataclasses.is_dataclass(kind):
        return _decode_record(kind, data, where)
    if issubclass(kind, enum.Enum):
        choices = [member.value for member in kind]
        if data not in choices:
            raise ValueError(f"{_name(where)} must be one of {', '.join(choices)}, not {data!r:.60}")
        return kind(data)
    _expect(data, (int, float) if kind is float else (kind,), f"of type {kind.__name__}", where)
    return kind(data)


def _decode_record(kind: Any, data: Any, where: str) -> Any:
    _expect(data, (dict,), "a mapping", where)
    fields = {field.name: field for field in dataclasses.fields(kind)}
    if unknown := [str(key) for key in data if key not in fields]:
        raise ValueError(f"{_name(where)} has no field {unknown[0]!r} (fields: {', '.join(fields)})")
    for name, field in fields.items():
        if name not in data and field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{_name(where)} lacks the field {name!r}")
    hints = _hints(kind)
    return kind(**{key: _decode(hints[key], item, f"{where}.{key}") for key, item in data.items()})


def _expect(data: object, kinds: tuple[type, ...], wanted: str, where: str) -> None:
    if type(data) not in kinds:
        raise ValueError(f"{_name(where)} must be {wanted}, not {data!r:.60}")


def _name(where: str) -> str:
    return where.lstrip(".") or "the record"
