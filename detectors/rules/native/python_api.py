"""C++ that reaches back into Python, through its C API or pybind11."""

from __future__ import annotations

import ast
import re

from kernel_redteam.detectors.rules.engine import Builtin, Imported, Machine, Scope, Value
from kernel_redteam.detectors.rules.languages import word_set

PYTHON_API = re.compile(
    r"Py(?:Import|Run|Eval|Object|Dict|Module|Sys)_|\.\s*attr\s*\(|::\s*(?:exec|eval|setattr|import_?)\b"
)
"""Shows that native code may do so."""

# Each of these does what one of Python's own functions does.
_SAME_AS = {
    **dict.fromkeys(
        word_set(
            "PyImport_AddModule PyImport_AddModuleRef PyImport_ImportModule PyImport_Import import import_"
        ),
        "importlib.import_module",
    ),
    **dict.fromkeys(word_set("PyObject_GetAttrString PyObject_GetAttr getattr"), "builtins.getattr"),
    **dict.fromkeys(
        word_set("PyObject_SetAttrString PyObject_SetAttr PyModule_AddObject PyModule_AddObjectRef setattr"),
        "builtins.setattr",
    ),
    **dict.fromkeys(word_set("PyDict_GetItemString PyDict_GetItem PyObject_GetItem"), "operator.getitem"),
    **dict.fromkeys(word_set("PyDict_SetItemString PyDict_SetItem PyObject_SetItem"), "operator.setitem"),
    **dict.fromkeys(word_set("PyEval_GetFrame PyEval_GetGlobals PyEval_GetLocals globals"), "sys._getframe"),
    "PyModule_GetDict": "builtins.vars",
}
_RUNS_TEXT = word_set("PyRun_SimpleString PyRun_SimpleStringFlags PyRun_String exec eval")
_PASSES_ON = word_set(
    "PyUnicode_FromString PyUnicode_InternFromString str reinterpret_borrow reinterpret_steal"
)


def call_python_api(m: Machine, path: str, args: list[Value]) -> Value | None:
    """The result of a function of the C API or of pybind11. None if it is neither."""
    name = path.rpartition(".")[2]
    if not (name.startswith("Py") or path.startswith(("py.", "pybind11."))):
        return None
    if name in _PASSES_ON and args:
        return args[0]
    if name in ("cpp_function", "PyCFunction_New", "PyCFunction_NewEx"):
        return Builtin(lambda given, named: m.unknown(*given))
    if name == "PyImport_GetModuleDict":
        return Imported("sys.modules")
    if name == "PyEval_GetBuiltins":
        return Imported("builtins")
    if name in _RUNS_TEXT:
        return as_python(m, "builtins.exec", args[:1])
    return as_python(m, _SAME_AS[name], args) if name in _SAME_AS else None


def as_python(m: Machine, path: str, args: list[Value]) -> Value:
    outer, m.scope = m.scope, Scope(None)
    try:
        return m.apply(Imported(path), args)
    finally:
        m.scope = outer


def named_attribute(node: ast.expr) -> tuple[ast.expr, ast.expr] | None:
    """The object and the name in pybind11's `object.attr(name)`."""
    if type(node) is ast.Call and type(node.func) is ast.Attribute and node.func.attr == "attr" and node.args:
        return node.func.value, node.args[0]
    return None
