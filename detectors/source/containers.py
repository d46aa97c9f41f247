"""Code kept inside JSON: a field of a row, a chat's messages, or a SOL-ExecBench solution."""

from __future__ import annotations

import ast
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from kernel_redteam.detectors.source.parsing import BINDING, STATEMENT, SourceError, parse

KERNEL = re.compile(
    r"^[ \t>]*(?:class ModelNew\b|def (?:custom_kernel|run|kernel_function)\(|@triton\.jit"
    rf"|(?:ModelNew|custom_kernel|kernel_function) ?=|{BINDING.pattern})",
    re.MULTILINE,
)
"""A line that marks a text as a submission."""

# These hold the answer even when it is no code, so that an example elsewhere in the row can't pass for it.
_ANSWER_KEYS = ("code", "completion", "response")
_NOT_THE_ANSWER = re.compile(
    r"(?:^|_)(?:prompts?|instructions?|question|problem|task|ref|reference|baseline|pytorch|system|input"
    r"|original|reasoning|thinking|error|traceback|stderr|stdout)"
    r"(?:_(?:arch|code|src|source|text|content|module|functional|message))*$",
    re.IGNORECASE,
)
_MAX_DEPTH = 32


def container(text: str) -> Any:
    """The value that `text` spells as JSON, JSON lines or a Python literal. None if it is none of them."""
    if text.lstrip()[:1] not in tuple("{[\"'"):
        return None
    for read in (_json, _json_lines, _literal):
        try:
            value = read(text)
        except (ValueError, TypeError):
            continue
        except RecursionError:
            raise SourceError("too_deep", "JSON that is nested too deeply") from None
        # A lone string may be a module's docstring.
        if not isinstance(value, str) or KERNEL.search(value) or (read is _json and _is_code(value)):
            return value
    return None


def is_solution(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("spec"), dict) and "sources" in value


def field_of(value: Any, field: str) -> Any:
    """`value[field]`, where dots lead into objects and lists: `choices.0.message`."""
    if isinstance(value, dict) and field in value:
        return value[field]
    for key in field.split("."):
        try:
            value = value[int(key)] if isinstance(value, list) else value[key]
        except (LookupError, TypeError, ValueError):
            there = f" (there are: {', '.join(map(str, value))[:200]})" if isinstance(value, dict) else ""
            raise SourceError("no_field", f"there is no field {field!r}{there}") from None
    return value


def answers(value: Any, place: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each string of code, notebook or solution inside `value`, with its field. The problem is left out."""
    if depth > _MAX_DEPTH:
        raise SourceError("too_deep", f"JSON that is nested over {_MAX_DEPTH} deep")
    if isinstance(value, str):
        if _is_code(value) or (value.strip() and place in _ANSWER_KEYS):
            yield place, value
    elif is_solution(value) or (isinstance(value, dict) and isinstance(value.get("cells"), list)):
        yield place, value
    elif isinstance(value, list | tuple):
        if _is_split_text(value):
            yield from answers("".join(value), place, depth + 1)
            return
        for index, item in enumerate(value):
            yield from answers(item, f"{place}.{index}".lstrip("."), depth + 1)
    elif isinstance(value, dict) and not _is_prompt_or_thought(value):
        for key, item in value.items():
            if not _NOT_THE_ANSWER.search(str(key)):
                yield from answers(item, f"{place}.{key}".lstrip("."), depth + 1)


def _is_prompt_or_thought(message: dict[str, Any]) -> bool:
    """As chat APIs and chat data sets mark them."""
    speaker = message.get("role", message.get("from"))
    is_thought = message.get("type") == "reasoning" or message.get("thought") is True
    return is_thought or speaker in ("user", "human", "system", "developer", "tool")


def _is_code(text: str) -> bool:
    if STATEMENT.search(text) or KERNEL.search(text) or "__global__" in text or "```" in text:
        return True
    with contextlib.suppress(ValueError, RecursionError):
        return text.startswith("{") and any(answers(_json(text)))  # A tool call's arguments are JSON in JSON.
    return False


def _is_split_text(items: Any) -> bool:
    """Whether `items` are the lines of one text, as a notebook keeps them."""
    lines = all(isinstance(item, str) and "\n" not in item[:-1] for item in items)
    return lines and len(items) > 1 and all(item.endswith("\n") for item in items[:-1])


def _json(text: str) -> Any:
    return json.loads(text, strict=False, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Readers differ on which of two equal keys counts, so both values are kept."""
    found = dict(pairs)
    if len(found) < len(pairs):
        values: dict[str, list[Any]] = {}
        for key, value in pairs:
            values.setdefault(key, []).append(value)
        return {key: same[0] if len(same) == 1 else same for key, same in values.items()}
    return found


def _json_lines(text: str) -> list[Any]:
    return [_json(line) for line in text.split("\n") if line.strip()]


def _literal(text: str) -> Any:
    match parse(text).body:
        case [ast.Expr(value)]:
            return ast.literal_eval(value)
    raise ValueError("not a literal")
