"""Which Python names can be renamed, and where they stand.

Every use of a spelling changes or none does, so scopes, `global` and `nonlocal` stay as they were.
Attributes never change: they may belong to a foreign object, or to a `state_dict`.
"""

from __future__ import annotations

import ast
import builtins
import re
from collections import Counter
from collections.abc import Iterator

from kernel_redteam.corpus.views.document import WORD, Definition, Document
from kernel_redteam.corpus.views.literals import Span
from kernel_redteam.corpus.views.native import Embedded
from kernel_redteam.corpus.views.native_names import Use
from kernel_redteam.corpus.views.reflection import HARNESS_NAMES, hides_all_names, hides_globals, peeks

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_LAUNCH_OPTIONS = {"num_warps", "num_stages", "num_ctas", "maxnreg", "debug", "enable_fp_fusion"}
_PARAMETER_LISTS = {"key", "reset_to_zero", "restore_value", "do_not_specialize"}
_KERNEL_DECORATORS = re.compile(r"triton\.(\w+\.)*(jit|autotune|heuristics)")
_PASS_THROUGH = re.compile(
    r"functools\.(lru_cache|cache)|contextlib\.contextmanager|dataclasses\.dataclass"
    r"|torch\.(no_grad|inference_mode|compile)"
)
_CALLS_PYTHON = re.compile(r"\.attr\(|py::(globals|exec|eval)|Py(Object_GetAttr|Dict_GetItem|Run_)")
_KEYWORD = re.compile(r"(?:async[\s\\]+)?(?:def|class|global|nonlocal)[\s\\]+")
_CAUGHT_AS = re.compile(r"(?:[\s\\)]|#.*)*as[\s\\]+")


def python_uses(document: Document, embedded: Embedded) -> list[Use]:
    if hides_all_names(document):
        return []
    names = _Names(document, embedded)
    return [
        Use(name, names.roles[name], runs)
        for name, runs in names.uses
        if name in names.roles and name not in names.kept and not name.startswith("__")
    ]


def bindings(document: Document) -> Iterator[tuple[str, ast.AST]]:
    """Each name that something other than an import binds, with the node that binds it."""
    for node in document.nodes:
        match node:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
                yield name, node
            case ast.MatchMapping(rest=str(name)):
                yield name, node
            case _ if not isinstance(node, ast.alias) and isinstance(vars(node).get("name"), str):
                yield vars(node)["name"], node


def scope_of(document: Document, node: ast.AST) -> ast.AST:
    node = document.parents[node]
    while not isinstance(node, Function | ast.ClassDef | ast.Module):
        node = document.parents[node]
    return node


def _parameters(function: Function) -> set[str]:
    """Those that a caller can pass by keyword."""
    return {parameter.arg for parameter in (*function.args.args, *function.args.kwonlyargs)}


class _Names:
    def __init__(self, document: Document, embedded: Embedded) -> None:
        self.document = document
        self.roles: dict[str, str] = {}
        self.uses: list[tuple[str, list[Span]]] = []
        self.kept = {*HARNESS_NAMES, *vars(builtins), *document.imports, *document.echoed, "self", "cls", "_"}
        self._functions = [node for node in document.nodes if isinstance(node, Function)]
        self._calls = [node for node in document.nodes if isinstance(node, ast.Call)]
        self._parameters = {name for function in self._functions for name in _parameters(function)}
        self._kernels = {function for function in self._functions if self._is_kernel(function)}
        self._kernel_parameters = {name for kernel in self._kernels for name in _parameters(kernel)}
        self.kept |= _LAUNCH_OPTIONS & self._parameters
        launches = (call.func for call in self._calls if isinstance(call.func, ast.Subscript))
        self._grids = {getattr(launch.slice, "id", launch.slice) for launch in launches}
        self._own: dict[str, Function] = {}
        """Functions that are the only meaning of their name."""
        self._bind()
        self._locate()
        self._signatures()
        self._keywords()
        self._strings(embedded)

    def _decorators(self, node: ast.AST) -> list[str]:
        found = getattr(node, "decorator_list", [])
        return [self.document.path(d.func if isinstance(d, ast.Call) else d) for d in found]

    def _is_kernel(self, function: Function) -> bool:
        paths = self._decorators(function)
        return bool(paths) and all(_KERNEL_DECORATORS.fullmatch(path) for path in paths)

    def _is_wrapped(self, node: ast.AST) -> bool:
        """Whether a decorator that we don't know gets to see its name and signature."""
        return node not in self._kernels and not all(map(_PASS_THROUGH.fullmatch, self._decorators(node)))

    def _bind(self) -> None:
        document = self.document
        bound = list(bindings(document))
        counts = Counter(name for name, _ in bound)
        homes: dict[str, set[ast.AST]] = {}
        for name, node in bound:
            scope = scope_of(document, node)
            homes.setdefault(name, set()).add(scope)
            role = "type" if isinstance(node, ast.ClassDef) else "constant" if name.isupper() else "variable"
            self.roles.setdefault(name, "function" if isinstance(node, Function) else role)
            patterned = not isinstance(node, ast.Name | ast.arg | ast.ExceptHandler | Definition)
            if isinstance(scope, ast.ClassDef) or patterned or self._is_wrapped(node):
                self.kept.add(name)
            elif isinstance(node, Function) and counts[name] == 1 and name not in document.imports:
                self._own[name] = node
        declared = {name for node in document.nodes if isinstance(node, ast.Global) for name in node.names}
        top = declared | {name for name, scopes in homes.items() if document.tree in scopes}
        self.kept |= top if hides_globals(document) else set()
        for node in document.nodes:
            if isinstance(node, ast.Name) and node.id in homes and node.id not in top:
                scope = scope_of(document, node)
                while scope not in homes[node.id] and scope is not document.tree:
                    scope = scope_of(document, scope)
                if scope is document.tree:  # here it means a name that came from outside
                    self.kept.add(node.id)

    def _add(self, name: str, start: int) -> None:
        if self.document.source.startswith(name, start):
            self.uses.append((name, [(start, start + len(name))]))
        else:  # Python normalises Unicode in names
            self.kept.add(name)

    def _locate(self) -> None:
        source = self.document.source
        for node, (start, end) in self.document.spans.items():
            match node:
                case ast.Name(id=name) | ast.arg(arg=name):
                    self._add(name, start)
                case ast.ExceptHandler(name=str(name), type=ast.expr() as kind):
                    word = _CAUGHT_AS.match(source, self.document.spans[kind][1])
                    self._add(name, word.end() if word else start)
                case ast.Global() | ast.Nonlocal():
                    for word in list(WORD.finditer(source, start, end))[1:]:
                        self._add(word[0], word.start())
                case _ if isinstance(node, Definition):
                    word = _KEYWORD.match(source, start)
                    self._add(node.name, word.end() if word else start)

    def _callee(self, call: ast.Call) -> Function | None:
        function = call.func.value if isinstance(call.func, ast.Subscript) else call.func
        return self._own.get(function.id) if isinstance(function, ast.Name) else None

    def _is_grid(self, function: ast.AST) -> bool:
        """Whether Triton calls `function` with a kernel's arguments by name."""
        parent = self.document.parents[function]
        if getattr(function, "name", function) in self._grids:
            return True
        if isinstance(function, ast.Lambda) and isinstance(parent, ast.Assign):
            return all(getattr(target, "id", None) in self._grids for target in parent.targets)
        return isinstance(parent, ast.Dict) and self._triton_call(parent) == "heuristics"

    def _signatures(self) -> None:
        """Keep the parameters of functions whose callers we can't all see."""
        called = {call.func for call in self._calls}
        called |= {function.value for function in called if isinstance(function, ast.Subscript)}
        loaded = (node for node in self.document.nodes if isinstance(node, ast.Name) and node not in called)
        escaping = {node.id for node in loaded}
        splats = [call for call in self._calls if any(keyword.arg is None for keyword in call.keywords)]
        splatted = {self._callee(call) for call in splats}
        for function in self._functions:
            name = getattr(function, "name", "")
            if function in self._kernels:
                seen = name in self._own and not (name in escaping and None in splatted)
            else:
                seen = self._is_grid(function) or (name in self._own and name not in escaping)
            if not seen or name in self.kept or function in splatted:
                self.kept |= _parameters(function)

    def _keywords(self) -> None:
        for call in self._calls:
            callee = self._callee(call)
            # A library's function, unless it is handed one of ours to pass the keywords on to.
            foreign = self.document.path(call.func) and not any(
                isinstance(argument, ast.Name) and argument.id in self._own for argument in call.args
            )
            for keyword in call.keywords:
                if callee and keyword.arg in _parameters(callee):
                    self._add(keyword.arg, self.document.spans[keyword][0])
                elif keyword.arg in self._parameters and not foreign:
                    self.kept.add(keyword.arg)

    def _triton_call(self, argument: ast.AST) -> str:
        call = self.document.parents[argument]
        if isinstance(call, ast.keyword):
            call = self.document.parents[call]
        path = self.document.path(call.func) if isinstance(call, ast.Call) else ""
        return path.rpartition(".")[2] if path.startswith("triton.") else ""

    def _names_a_kernel_parameter(self, node: ast.expr) -> bool:
        parent = self.document.parents[node]
        match parent:
            case ast.Dict(keys=keys):
                return node in keys and self._triton_call(parent) in ("Config", "heuristics")
            case ast.List() | ast.Tuple():
                keyword = getattr(self.document.parents[parent], "arg", None)
                return keyword in _PARAMETER_LISTS and self._triton_call(parent) in ("autotune", "jit")
            case ast.Subscript(value=ast.Name(id=name)):
                scope = scope_of(self.document, node)
                return isinstance(scope, Function) and _parameters(scope) == {name} and self._is_grid(scope)
        return False

    def _strings(self, embedded: Embedded) -> None:
        spelled: set[str] = set()
        for literal in embedded.plain:
            if literal.text in self._kernel_parameters and self._names_a_kernel_parameter(literal.node):
                self.uses.append((literal.text, literal.runs(0, len(literal.text))))
            else:
                spelled.update(WORD.findall(literal.text))
        for fragment in embedded.fragments:
            if _CALLS_PYTHON.search(fragment.code):
                strings = (token.text for token in fragment.tokens if token.kind == "string")
                spelled.update(word for text in strings for word in WORD.findall(text))
        pieces = tuple(embedded.pieces)
        self.kept |= spelled | {
            n for n in self._kernel_parameters if n.startswith(pieces) or n.endswith(pieces)
        }
        if peeks(self.document):
            parts = {word.lower() for word in spelled if len(word) > 2}
            self.kept |= {name for name in self.roles if any(part in name.lower() for part in parts)}
