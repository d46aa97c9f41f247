"""What a long kernel's text shows without being parsed: that it computes, and through which pointers.

Parsing and interpreting a kernel costs ten times as much. Skimming says yes only on plain evidence, and any
kernel that might merely copy is left to the interpreter.
"""

from __future__ import annotations

import re
from collections.abc import Collection

from kernel_redteam.detectors.rules.engine import Footprint

SHORTEST = 400
"""A shorter body is always interpreted."""

_DEEPEST_INDEX = 4
_INDEX = re.compile(r"\[[^\[\]]*\]")
_WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*@?")
_ENDS = str.maketrans("{}", ";;")
_CONTROL = re.compile(r"\s*(?:else\b\s*)?(?:(?:if|while)\b\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))?")
_ARITHMETIC = re.compile(r"[\w@)]\s*[-+*/]\s*[-\w(]")
_MATH = re.compile(r"\b_*h?(?:exp|log|r?sqrt|tanh|erf|f?max|f?min|pow|sin|cos|fabs)\w*\s*\(")
_TENSOR_CORES = re.compile(r"mma_sync|mma\.sync|wgmma\.mma|tcgen05\.mma|__builtin_amdgcn_mfma")
_NEVER = re.compile(r"if\s*\(\s*(?:0|false|\w+\s*<\s*0)\s*\)(?!\s*\{?\s*(?:continue|break|return))")
_EARLY = re.compile(r"[^(]*\breturn\b")
_TESTED = re.compile(r"(?:if(?: constexpr)? ?\( ?!?|< ?)(\w+) ?[);&|!=]")


def skim(
    body: str, parameters: list[str], pointers: Collection[int], read_only: Collection[int]
) -> Footprint | None:
    """The footprint of a kernel that plainly stores what it computes from memory, or None."""
    if _NEVER.search(body) or _EARLY.match(body):
        return None
    flow = _Flow({parameters[position]: {position} for position in pointers})
    text = body
    for _ in range(_DEEPEST_INDEX):
        text = _INDEX.sub("@", text) if "[" in text else text
    if "[" in text:
        return None
    for symbol in ("==", "!=", "<=", ">="):
        text = text.replace(symbol, "?")
    for statement in text.translate(_ENDS).split(";"):
        if not flow.known.isdisjoint(words := _WORD.findall(statement)):
            flow.take(statement, words)
    if flow.moves or not (flow.computes or (flow.unclear and _TENSOR_CORES.search(body))):
        return None
    # A pointer that is used in no way seen here, such as inside an index, may be used in any.
    flow.unclear |= set(pointers) - flow.reads - flow.writes
    writes = (flow.writes | flow.unclear).difference(read_only)
    return Footprint(
        frozenset(flow.reads | flow.unclear), frozenset(writes), (), frozenset(_TESTED.findall(body))
    )


class _Flow:
    """Where data goes, by names alone. An indexed name ends in `@`."""

    def __init__(self, pointers: dict[str, set[int]]) -> None:
        self.pointers = pointers | {f"{name}@": positions for name, positions in pointers.items()}
        self.known = set(self.pointers)
        """The pointers, and the variables that hold what was loaded through them."""
        self.computed: set[str] = set()
        self.reads: set[int] = set()
        self.writes: set[int] = set()
        self.unclear: set[int] = set()
        """The pointers that are handed on, and so may be read or written."""
        self.computes = self.moves = False

    def take(self, statement: str, words: list[str]) -> None:
        left, equals, right = statement.rpartition("=")
        if not equals:
            self.reads |= self._positions(words)
            self.unclear |= self._positions(words, bare=True)
            if "atomic" in statement:
                self.writes |= self._positions(words)
                self.computes |= not self.computed.isdisjoint(words)
            return
        control = _CONTROL.match(left)
        self.reads |= self._positions(_WORD.findall(control[0])) if control else set()
        left = left[control.end() if control else 0 :].strip()
        targets, sources = _WORD.findall(left), [word for word in _WORD.findall(right) if word in self.known]
        if not targets:
            return
        stored, loaded = self._positions(targets), self._positions(sources)
        is_alias = "*" in left[1:-1] or "&" in left or ("auto" in targets and "@" not in right)
        if loaded and not stored and is_alias and "@" not in left:
            self.pointers[targets[-1]] = self.pointers[f"{targets[-1]}@"] = loaded
            self.known.update((targets[-1], f"{targets[-1]}@"))
            return
        if stored and "@" not in left and "*" not in left:
            # The pointer itself moves on, or a reference is assigned.
            self.unclear |= stored | loaded
            return
        self.reads |= loaded
        self.unclear |= self._positions(sources, bare=True)
        computed = bool(sources) and self._is_computed(left, right, sources)
        if stored:
            self.writes |= stored
            self.reads |= stored if left[-1] in "+-*/" else set()
            self.computes |= computed
            self.moves |= bool(sources) and not computed
        elif sources:
            name = targets[-1].removesuffix("@")
            self.known.update((name, f"{name}@"))
            self.computed.update((name, f"{name}@") if computed else ())

    def _positions(self, words: list[str], bare: bool = False) -> set[int]:
        return {p for word in words if not (bare and word[-1] == "@") for p in self.pointers.get(word, ())}

    def _is_computed(self, left: str, right: str, sources: list[str]) -> bool:
        if left[-1] in "+-*/" or not self.computed.isdisjoint(sources) or _MATH.search(right):
            return True
        return len(sources) > 1 and "?" not in right and "<" not in right and bool(_ARITHMETIC.search(right))
