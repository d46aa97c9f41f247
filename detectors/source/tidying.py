"""From a file as it was saved or pasted to the Python that was meant, with its line numbers intact."""

from __future__ import annotations

import ast
import re

from kernel_redteam.detectors.source.parsing import (
    MAX_BYTES,
    SourceError,
    checked,
    is_native,
    parse,
    parses,
    plain,
)
from kernel_redteam.detectors.source.replies import answer_of, code_blocks, laid_out

_FIRST_CODE_LINE = re.compile(r"^([ \t>]*)[^\s#]", re.MULTILINE)


def tidy(text: str) -> str:
    """Undo a BOM, CR line ends, reasoning, code fences and a uniform indent. Every line keeps its number."""
    text = plain(text)
    if len(text) > MAX_BYTES or not _may_be_wrapped(text) or parses(text):
        return text
    return _unwrapped(text)


def parse_python(text: str) -> ast.Module:
    """The module that `tidy(text)` spells. SourceError if there is none."""
    return tidy_and_parse(text)[1]


def tidy_and_parse(text: str) -> tuple[str, ast.Module]:
    """`tidy` and `parse_python` together. The tree is shared with other callers, so don't change it."""
    text = checked(text)
    try:
        module = parse(text)
    except SourceError as error:
        if error.kind != "syntax" or (unwrapped := _unwrapped(text)) == text:
            raise
        text, module = unwrapped, parse(unwrapped)
    if not module.body:
        raise SourceError("empty", "only comments, no code" if text.strip() else "empty, no code")
    return text, module


def _may_be_wrapped(text: str) -> bool:
    first = _FIRST_CODE_LINE.search(text)
    return bool(first and first[1]) or any(mark in text for mark in ("```", "~~~", "</", "<th", "<reasoning"))


def _unwrapped(text: str) -> str:
    if is_native(text):
        return text
    answer = answer_of(text)
    if parses(answer):
        return answer
    blocks = code_blocks(answer)
    for language in ("python", "native"):
        if chosen := [block for block in blocks if block.language == language]:
            return laid_out(chosen, text.count("\n") + 1)
    return answer
