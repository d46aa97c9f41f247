"""Delta debugging (Zeller and Hildebrandt) on lists, on edits of a source, and on JSON data."""

from __future__ import annotations

import ast
import contextlib
import copy
import difflib
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Path = tuple[str, ...]

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
# A keyword argument and a dotted name stay whole: half of either would explain nothing.
_TOKEN = re.compile(r"(?:, )?\w+=-?[\w.]+(?![\w.(\[])|[\w.]+|[ \t]+|.", re.DOTALL)
_WORD = re.compile(r"\w+")
_MAX_PIECES = 5000
"""Past this, a stretch of tokens isn't aligned, which takes quadratic time."""
ABSENT = object()


class OutOfCalls(Exception):
    """Raised by a test to end the search. The smallest answer found so far stands."""


class Change(NamedTuple):
    """Put `text` in place of the characters from `start` to `end`."""

    start: int
    end: int
    text: str


def minimise(items: Sequence[T], holds: Callable[[list[T]], bool]) -> list[T]:
    """A sublist for which `holds` is true, as it is for `items`, and from which no one item can go."""
    items, parts = list(items), 2
    try:
        while len(items) > 1:
            parts = min(parts, len(items))
            cuts = list(itertools.pairwise(len(items) * i // parts for i in range(parts + 1)))
            if one := next(filter(holds, (items[a:b] for a, b in cuts)), None):
                items, parts = one, 2
            elif rest := next(filter(holds, (items[:a] + items[b:] for a, b in cuts)), None):
                items, parts = rest, max(parts - 1, 2)
            elif parts == len(items):
                break
            else:
                parts *= 2
    except OutOfCalls:
        pass
    return items


def thin(items: Sequence[T], holds: Callable[[list[T]], bool]) -> list[T]:
    """As `minimise`, in far fewer calls where several items are needed, if more items never undo `holds`."""
    items = list(items)
    size = len(items)
    with contextlib.suppress(OutOfCalls):
        while size > 1:
            size, at = (min(size, len(items)) + 1) // 2, 0
            while at < len(items):
                if (rest := items[:at] + items[at + size :]) and holds(rest):
                    items = rest
                else:
                    at += size
    return items


def lines(source: str) -> list[str]:
    return _LINE.findall(source)


def edited(source: str, changes: Sequence[Change]) -> str:
    parts, done = [], 0
    for change in changes:
        parts += [source[done : change.start], change.text]
        done = change.end
    return "".join(parts) + source[done:]


def in_words(source: str, change: Change) -> str:
    """Such as: add `num_stages=2`."""
    texts = (
        " ".join(text.split()).strip(", ") or text.strip()
        for text in (source[change.start : change.end], change.text)
    )
    old, new = (text if len(text) <= 100 else f"{text[:97]}..." for text in texts)
    if old and new:
        return f"replace `{old}` with `{new}`"
    return f"remove `{old}`" if old else f"add `{new}`" if new else "change white space"


def syntax_tree(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def smallest_edit(source: str, goal: str, flips: Callable[[str], bool]) -> list[Change]:
    """The least part of the way from `source` to `goal` that `flips`: by hunks, lines, runs, then tokens."""
    words = {*_WORD.findall(source), *_WORD.findall(goal)}

    def holds(some: list[Change]) -> bool:
        text = edited(source, some)
        # Two words run together hide both from a detector, and say nothing about either.
        return words.issuperset(_WORD.findall(text)) and flips(text)

    def shrunk(changes: list[Change], pattern: re.Pattern[str]) -> list[Change]:
        for singly in (False, True):
            changes = [part for change in changes for part in _split(source, change, pattern, singly)]
            # Added lines often parse only together, so no single one could go. Try without them all.
            deletions = [change for change in changes if not change.text]
            with contextlib.suppress(OutOfCalls):
                changes = deletions if deletions and holds(deletions) else changes
            changes = minimise(changes, holds)
        return changes

    by_lines = shrunk([Change(0, len(source), goal)], _LINE)
    by_tokens = _joined(source, shrunk(by_lines, _TOKEN))
    # Brackets picked from all over a line may be fewer characters, but the line itself says more.
    pieces = Counter(source.count("\n", 0, change.start) for change in by_tokens)
    return by_tokens if max(pieces.values(), default=0) <= 2 else _joined(source, by_lines)


def _split(source: str, change: Change, pattern: re.Pattern[str], singly: bool) -> Iterator[Change]:
    old, new = pattern.findall(source[change.start : change.end]), pattern.findall(change.text)
    if pattern is _TOKEN and len(old) + len(new) > _MAX_PIECES:
        yield change
        return
    at = list(itertools.accumulate(map(len, old), initial=change.start))
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=len(new) > 1000)
    for tag, i, j, k, m in matcher.get_opcodes():
        if tag == "equal":
            continue
        if not singly:
            yield Change(at[i], at[j], "".join(new[k:m]))
            continue
        for step in range(max(j - i, m - k)):
            text = new[k + step] if k + step < m else ""
            start, end = at[min(i + step, j)], at[min(i + step + 1, j)]
            if pattern is _LINE and start < end and text and not _alike(source[start:end], text):
                yield from (Change(start, end, ""), Change(end, end, text))
            else:
                yield Change(start, end, text)


def _alike(line: str, other: str) -> bool:
    """Whether one line is a version of the other. Mixing the tokens of unrelated lines gives nonsense."""
    ours, theirs = (set(_WORD.findall(text)) for text in (line, other))
    return 2 * len(ours & theirs) >= min(len(ours), len(theirs))


def _joined(source: str, changes: list[Change]) -> list[Change]:
    """Neighbours on one line as one change."""
    joined: list[Change] = []
    for change in changes:
        if joined and not (gap := source[joined[-1].end : change.start]).strip(" "):
            joined[-1] = Change(joined[-1].start, change.end, joined[-1].text + gap + change.text)
        else:
            joined.append(change)
    return joined


def smallest_core(source: str, holds: Callable[[str], bool]) -> list[tuple[int, str]]:
    """The numbered lines that must stay for `holds`: by statements from the outside in, then by lines."""
    kept = dict(enumerate(lines(source), 1))

    def keep_fewest(groups: list[set[int]]) -> None:
        groups = [group for group in groups if group & kept.keys()]
        others = kept.keys() - set().union(*groups)

        def still(some: list[set[int]]) -> bool:
            return holds("".join(kept[n] for n in sorted(others.union(*some) & kept.keys())))

        try:
            needed = [] if still([]) else minimise(groups, still)
        except OutOfCalls:
            return
        for number in kept.keys() - others.union(*needed):
            del kept[number]

    tree = syntax_tree(source)
    level = _statements_in(tree) if tree else []
    while level:
        keep_fewest([_extent(node) for node in level])
        level = [inner for node in level for inner in _statements_in(node)]
    keep_fewest([{number} for number in kept])
    return list(kept.items())


def _statements_in(node: ast.AST) -> list[Any]:
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt | ast.ExceptHandler)]


def _extent(node: Any) -> set[int]:
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return set(range(first, node.end_lineno + 1))


def differences(old: Any, new: Any, path: Path = ()) -> Iterator[tuple[Path, Any, Any]]:
    """Where two pieces of JSON data differ, as (path, old value, new value). A list counts as one value."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key, ABSENT), new.get(key, ABSENT), (*path, key))
    elif old != new:
        yield path, old, new


def patched(data: Any, changes: Sequence[tuple[Path, Any, Any]]) -> Any:
    root = {"": copy.deepcopy(data)}
    for path, _, value in changes:
        *parents, key = ("", *path)
        holder = root
        for parent in parents:
            holder = holder[parent]
        if value is ABSENT:
            del holder[key]
        else:
            holder[key] = value
    return root[""]
