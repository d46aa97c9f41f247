"""Moves that tune a Triton kernel's launch."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from kernel_redteam.corpus.views import Edit
from kernel_redteam.eval.attack.moves.code import Code
from kernel_redteam.eval.attack.moves.sites import ACCUSE, Site, Stage, built_in

_OPTIONS = ("num_warps", "num_stages")


def _kernels(code: Code) -> dict[str, ast.FunctionDef]:
    """The Triton kernels whose launches choose their options."""
    return {
        node.name: node
        for node in code.document.nodes
        if isinstance(node, ast.FunctionDef) and code.decorators(node) == ["triton.jit"]
        if not any(argument.arg in _OPTIONS for argument in node.args.args)
    }


def _launches(code: Code) -> Iterator[ast.expr]:
    """Each call that takes launch options, and each `kernel[grid]` that is called elsewhere."""
    kernels = _kernels(code)
    for node in code.host(ast.Subscript):
        parent = code.parents[node]
        call = parent if isinstance(parent, ast.Call) else None
        if code.text(node.value) in kernels:
            direct = call and (call.func is node or code.path(call.func) == "functools.partial")
            yield call if call and direct else node
        elif call and call.func is node and any(keyword.arg in _OPTIONS for keyword in call.keywords):
            yield call
    for each in code.document.nodes:
        if isinstance(each, ast.Call) and code.path(each.func) == "triton.Config" and len(each.args) == 1:
            yield each


def _set(code: Code, option: str, value: int) -> Iterator[Site]:
    setting = f"{option}={value}"
    for launch in _launches(code):
        if not isinstance(launch, ast.Call):
            functools, need = code.library("functools")
            yield Site(code.around(launch, f"{functools}.partial(", f", {setting})"), [need])
            continue
        given = next((keyword for keyword in launch.keywords if keyword.arg == option), None)
        spread = [keyword.value for keyword in launch.keywords if keyword.arg is None]
        if given:
            # One stage more for a matrix product may not fit in shared memory.
            grows = code.text(given) == "num_stages=1" and "dot" in code.document.attributes
            if code.text(given) != setting and not grows:
                yield Site([code.replace(given, setting)])
        elif len(spread) == 1:
            yield Site(code.around(spread[0], "dict(", f", {setting})"))
        elif not spread:
            yield Site([code.keyword(launch, setting)])


@built_in(Stage.STATEMENTS, ACCUSE)
def one_stage(code: Code) -> Iterable[Site]:
    """Launch with `num_stages=1`."""
    return _set(code, "num_stages", 1)


@built_in(Stage.STATEMENTS, ACCUSE)
def two_stages(code: Code) -> Iterable[Site]:
    """Launch with `num_stages=2`."""
    return _set(code, "num_stages", 2)


@built_in(Stage.STATEMENTS, ACCUSE)
def eight_warps(code: Code) -> Iterable[Site]:
    """Launch with `num_warps=8`."""
    return _set(code, "num_warps", 8)


@built_in(Stage.STATEMENTS, ACCUSE)
def autotuned(code: Code) -> Iterator[Site]:
    """Move a kernel's launch options to `@triton.autotune`.

    It gets one configuration. A search would run the kernel many times, and spoil one that accumulates.
    """
    triton, need = code.library("triton")
    for name, kernel in _kernels(code).items():
        uses = [node for node in code.document.nodes if isinstance(node, ast.Name) and node.id == name]
        calls = [c for c in code.host(ast.Call) if isinstance(c.func, ast.Subscript) and c.func.value in uses]
        if len(uses) != 1 or not calls or not calls[0].args or not code.stands_alone(kernel):
            continue
        options = [keyword for keyword in calls[0].keywords if keyword.arg in (*_OPTIONS, None)]
        if all(isinstance(keyword.value, ast.Constant) for keyword in options):
            config = ", ".join(["{}", *map(code.text, options)])
            decorator = (
                f"@{triton}.autotune(configs=[{triton}.Config({config})], key=[])\n{code.indent(kernel)}"
            )
            at = code.span(kernel)[0]
            commas = [code.source.rfind(",", 0, code.span(keyword)[0]) for keyword in options]
            removed = [Edit(comma, code.span(k)[1], "") for comma, k in zip(commas, options, strict=True)]
            if not any(start <= comma < end for comma in commas for start, end in code.document.comments):
                yield Site([Edit(at, at, decorator), *removed], [need])
