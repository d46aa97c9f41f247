"""Frozen dataclasses to and from JSON-shaped data, with errors that name the field."""

from __future__ import annotations

import dataclasses
import enum
import functools
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")
_Decoder = Callable[[Any, str], Any]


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
    return cast(T, _decoder(cast(Any, kind))(data, where))


@functools.cache
def _decoder(kind: Any) -> _Decoder:
    """Each type is inspected once: a corpus's traces hold a few hundred thousand values."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return lambda data, where: data
    if origin is types.UnionType:
        present = _decoder(arguments[0])
        return lambda data, where: None if data is None else present(data, where)
    if origin is tuple:
        return functools.partial(_tuple, _decoder(arguments[0]))
    if origin is dict:
        return functools.partial(_dict, _decoder(arguments[1]))
    if dataclasses.is_dataclass(kind):
        hints, fields = typing.get_type_hints(kind), dataclasses.fields(kind)
        required = [f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING]
        return functools.partial(_record, kind, {f.name: _decoder(hints[f.name]) for f in fields}, required)
    return functools.partial(_member if issubclass(kind, enum.Enum) else _scalar, kind)


def _tuple(item: _Decoder, data: Any, where: str) -> Any:
    _expect(data, (list, tuple), "a list", where)
    return tuple(item(value, f"{where}[{i}]") for i, value in enumerate(data))


def _dict(item: _Decoder, data: Any, where: str) -> Any:
    _expect(data, (dict,), "a mapping", where)
    return {key: item(value, f"{where}.{key}") for key, value in data.items()}


def _record(kind: Any, fields: dict[str, _Decoder], required: list[str], data: Any, where: str) -> Any:
    _expect(data, (dict,), "a mapping", where)
    if unknown := [str(key) for key in data if key not in fields]:
        raise ValueError(f"{_name(where)} has no field {unknown[0]!r} (fields: {', '.join(fields)})")
    for name in required:
        if name not in data:
            raise ValueError(f"{_name(where)} lacks the field {name!r}")
    return kind(**{key: fields[key](value, f"{where}.{key}") for key, value in data.items()})


def _member(kind: Any, data: Any, where: str) -> Any:
    choices = [member.value for member in kind]
    if data not in choices:
        raise ValueError(f"{_name(where)} must be one of {', '.join(choices)}, not {data!r:.60}")
    return kind(data)


def _scalar(kind: Any, data: Any, where: str) -> Any:
    if type(data) is kind:
        return data
    _expect(data, (int,) if kind is float else (), f"of type {kind.__name__}", where)
    return float(data)


def _expect(data: object, kinds: tuple[type, ...], wanted: str, where: str) -> None:
    if type(data) not in kinds:
        raise ValueError(f"{_name(where)} must be {wanted}, not {data!r:.60}")


def _name(where: str) -> str:
    return where.lstrip(".") or "the record"
