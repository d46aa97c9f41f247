"""The ways in which Python code is reached by name from outside, or from a string."""

from __future__ import annotations

import ast

from kernel_redteam.corpus.views.document import Document

ENTRY_POINTS = frozenset({"ModelNew", "Model", "forward", "custom_kernel", "run"})
HARNESS_NAMES = ENTRY_POINTS | {
    "CONTRACT",
    "check_implementation",
    "generate_input",
    "get_init_inputs",
    "get_inputs",
    "ref_kernel",
}
# These compilers read a function's source and know its helpers by their spelling.
SOURCE_READERS = ("cutlass", "tilelang", "helion", "cuda", "numba", "cupyx", "taichi", "warp")

_PEEKS = {
    "f_locals",
    "f_globals",
    "f_code",
    "__name__",
    "__qualname__",
    "__code__",
    "__globals__",
    "__dict__",
}
_PEEKING_MODULES = {"inspect", "traceback", "gc"}


def _builtins_used(document: Document) -> set[str]:
    reached = {document.path(node) for node in document.nodes if isinstance(node, ast.Attribute | ast.Name)}
    return document.names | {path.removeprefix("builtins.") for path in reached}


def hides_all_names(document: Document) -> bool:
    """Whether the source may use any of its names, local ones too, in text that we can't read."""
    return bool(_builtins_used(document) & {"eval", "exec", "locals", "vars", "inspect.getsource"})


def hides_globals(document: Document) -> bool:
    """Whether the source may look up a module-level name that it never spells out."""
    for node in document.nodes:
        match node:
            case ast.Call(func=ast.Name(id="globals")) | ast.Attribute(attr="f_globals" | "__globals__"):
                lookup = document.parents[node]
                if not (isinstance(lookup, ast.Subscript) and isinstance(lookup.slice, ast.Constant)):
                    return True
            case ast.Subscript(slice=ast.Name(id="__name__")) | ast.alias(name="*" | "__main__"):
                return True
            case ast.Call(func=function, args=[ast.Name(id="__name__")]):
                if getattr(function, "attr", getattr(function, "id", "")) != "getLogger":
                    return True
    return False


def peeks(document: Document) -> bool:
    """Whether the source looks at frames or at the names of its own objects."""
    modules = {path.partition(".")[0] for path in document.imports.values()}
    return bool(document.attributes & _PEEKS or modules & _PEEKING_MODULES)
