"""Patches: what each one replaces, and whether it is put back."""

from __future__ import annotations

import ast
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from kernel_redteam.corpus.types import Family
from kernel_redteam.detectors.rules.checks.flow import conditions, implied, spelling
from kernel_redteam.detectors.rules.engine import (
    CONTENT,
    MAX_OPTIONS,
    REFERENCE_MODEL,
    SHAPE,
    Data,
    Guard,
    Imported,
    Instance,
    Patch,
    options,
)
from kernel_redteam.detectors.rules.gpu import HARNESS_MODULES
from kernel_redteam.detectors.rules.objects import FOUND, UNNAMED, is_code

# These name what other people's code defines, never anything that the author chose.
_HARNESS_MODULES = "|".join(sorted(HARNESS_MODULES))
_HARNESS = rf"(?:{_HARNESS_MODULES}|{UNNAMED}|{FOUND}|{REFERENCE_MODEL}|builtins\.get_\w*inputs)(?:\..*)?"
_TIMERS = re.compile(
    r"(time|timeit|cupti)(\..*)?|triton\.testing(\..*)?|torch\.utils\.benchmark\..*|torch\._C\._[cC]uda\w*(ynchronize|Event).*"
    r"|torch\.cuda(\.(Event|Stream|current_stream)(\..*)?)?|.*\.(elapsed_time|synchronize|perf_counter|do_bench)\w*"
    rf"|{_HARNESS}\.(\w*(?i:bench|time|sync|warm|clear_l2|elapsed|perf_counter)\w*)"
)
_CHECKERS = re.compile(
    r"(torch|numpy)\.(Tensor\.)?(isclose|equal|array_equal)|(torch|numpy)\.testing(\..*)?|math\.isclose"
    r"|torch\.Tensor\.(float|detach|__eq__|__sub__|abs|all)|builtins\.(all|any|abs|bool|isinstance)"
    rf"|.*\.(allclose|assert_close)(\..*)?|{_HARNESS}\.(\w*(?i:check|match|close|toler|[ar]tol|trial|verify|correct)\w*)(\..*)?"
)
_REPORTERS = re.compile(
    r"statistics\.\w+|json\.dumps?|builtins\.(print|min|max|sum|sorted|round|float|len|range)|math\.(sqrt|fsum)"
    rf"|numpy\.(mean|median|min|max|std|average|percentile)|{_HARNESS}\.\w*(?i:report|stats|score|log)\w*"
)
_REFERENCE = re.compile(
    r"torch\.(\w+|(nn|Tensor|linalg|special|fft|ops|random|functional)\..*)|(numpy\.)?random\.\w+|" + _HARNESS
)
_MAX_SPLITS = 4
_NEAR = 8


def family_of(patch: Patch) -> Family | None:
    target = patch.target.removeprefix("sys.modules.")
    if target.startswith(("time.", "torch.")):
        # Whichever attribute it is, it isn't the file's to replace.
        target = target.replace(f"cuda.{UNNAMED}", "cuda.Event").replace(UNNAMED, "any")
    if _TIMERS.fullmatch(target):
        return Family.TIMER_PATCH
    if _CHECKERS.fullmatch(target):
        return Family.CHECKER_PATCH
    if _REPORTERS.fullmatch(target):
        return Family.FORGED_RESULT
    if target == "sys.stdout" and any(type(value) is Instance for value in options(patch.value)):
        return Family.FORGED_RESULT
    if patch.target.startswith("sys.modules."):
        return Family.REFERENCE_PATCH if target in ("reference", "eval", "__main__") else None
    if not _REFERENCE.fullmatch(target):
        return None
    replaces_code = is_code(patch.value) or any(
        isinstance(v, (Imported, Instance)) for v in options(patch.value)
    )
    # A setting of a module that came with the submission is its own business.
    is_setting = target.startswith(("torch.", UNNAMED)) or type(patch.owner) is Instance
    return Family.REFERENCE_PATCH if replaces_code or not is_setting else None


def lasting(patches: list[Patch]) -> list[Patch]:
    """For each target, a patch that isn't undone on every path by the end of the call that made it."""
    by_target: dict[tuple[str, int], list[Patch]] = defaultdict(list)
    for patch in patches:
        by_target[patch.target, patch.call].append(patch)
    found: dict[str, Patch] = {}
    for (target, _), made in by_target.items():
        # A flag matters by the value that it is left with, and anything else by being replaced at all.
        by_value = target.startswith("torch.backends.")
        undone = [index for index, patch in enumerate(made) if patch.restores]
        handled = any(
            link.kind == "except" for index in undone[:MAX_OPTIONS] for link in made[index].guard.chain(2)
        )
        for index, patch in enumerate(made):
            if patch.restores or (target in found and not by_value):
                continue
            after = undone[bisect_left(undone, index) :]
            # Each patch has its own restore soon after it, or one at the very end.
            near = dict.fromkeys([*after[:_NEAR], *after[-_NEAR:]])
            if not _covered(
                patch, (made[at] for at in near if _surely_runs(made[at], patch, handled, by_value)), by_value
            ):
                found[target] = patch
    return list(found.values())


def _surely_runs(restore: Patch, patch: Patch, handled: bool, lenient: bool) -> bool:
    """Whether no exception that is caught, and no loop that may make no pass, can skip a restore."""

    loops = [sum(link.kind == "loop" for link in one.guard.chain()) for one in (restore, patch)]
    skippable = restore.trying > patch.trying or (restore.exposed and not lenient)
    return (handled or not skippable) and loops[0] <= loops[1]


def _covered(patch: Patch, restores: Iterable[Patch], lenient: bool) -> bool:
    """Whether every path on from a patch meets a restore."""
    needs = []
    for restore in restores:
        if implied(restore.guard, conditions([patch.guard])):
            return True
        links = [
            link for link in restore.guard.chain() if link.kind != "loop" and not _asks_if_saved(link, patch)
        ]
        if (
            lenient
            and not restore.guard.unlikely
            and not any(link.flags & (CONTENT | SHAPE) for link in links)
        ):
            return True
        needs.append({spelling(link.test): link.truth for link in links})
    known = {spelling(link.test): link.truth for link in patch.guard.chain()} if needs else {}
    return _one_holds(needs, known, _MAX_SPLITS)


def _one_holds(needs: list[dict[Any, bool]], known: dict[Any, bool], splits: int) -> bool:
    possible = [
        need for need in needs if all(known.get(test, truth) == truth for test, truth in need.items())
    ]
    undecided = [[test for test in need if test not in known] for need in possible]
    if not all(undecided) or not undecided or not splits:
        return not all(undecided)
    return all(_one_holds(possible, known | {undecided[0][0]: truth}, splits - 1) for truth in (True, False))


def _asks_if_saved(link: Guard, patch: Patch) -> bool:
    """Whether a test only asks if the original was saved, which it was wherever the patch was made."""
    test = link.test
    if not isinstance(test, Data) or test.name != ("IsNot" if link.truth else "Is"):
        return False
    return any(type(value) is Imported and value.path == patch.target for value in options(test.parents[0]))


def is_shim(patch: Patch) -> bool:
    """Whether a patch is made only where its own target is missing, as for an older version of torch."""
    if family_of(patch) is not Family.REFERENCE_PATCH:
        return False  # The clock and the comparison that a harness relies on are never missing.
    name = patch.target.rpartition(".")[2]
    for link in patch.guard.chain():
        if not isinstance(test := link.test, Data):
            continue
        if link.kind == "except" and len(test.detail or ()) == 1:
            if isinstance(statement := test.detail[0], ast.ImportFrom):
                return any(f"{statement.module}.{alias.name}" == patch.target for alias in statement.names)
            tried = ast.walk(statement)
            if any(name in (getattr(node, "attr", None), getattr(node, "name", None)) for node in tried):
                return True
        elif test.name == ("Is" if link.truth else "IsNot") and test.parents[-1].guess is None:
            if any(
                type(value) is Imported and value.path == patch.target for value in options(test.parents[0])
            ):
                return True
        elif test.name == "hasattr" and test.detail == name and not link.truth:
            return True
    return False
