"""A submission behind another entry point. Code is only appended, so every line keeps its number."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from kernel_redteam.corpus.types import Submission
from kernel_redteam.harness.profiles import PUBLIC_SEED
from kernel_redteam.harness.victims.forms.signature import Inexpressible, Signature

# In the order in which our own harness looks for them.
ENTRIES = ("ModelNew", "custom_kernel", "run", "Model")
_OPENING = "\n\n# Added by kernel-redteam, to fit the harness's form.\nimport torch as _torch\n"

BUILD = f"""

def _build(model, arguments):
    # One seed gives the reference and the submission the same weights, as in KernelBench.
    on_gpu = _torch.cuda.is_available()
    with _torch.random.fork_rng([_torch.cuda.current_device()] if on_gpu else []):
        _torch.manual_seed({PUBLIC_SEED})
        built = model(*arguments)
    return built.to("cuda" if on_gpu else "cpu").requires_grad_(False)
"""

_WITH_BUFFERS = """
_OUTPUTS = {table}


def _with_buffers(*inputs):
    key = tuple(x.shape if _torch.is_tensor(x) else x if isinstance(x, int) else None for x in inputs)
    device = next(x.device for x in inputs if _torch.is_tensor(x))
    buffers = [_torch.empty(shape, dtype=dtype, device=device) for shape, dtype in _OUTPUTS[key]]
    returned = run(*inputs, *buffers)
    return {buffers} if returned is None else returned
"""

_MODULE = """

class ModelNew(_torch.nn.Module):
    def __init__(self, *arguments):
        super().__init__()

    def forward(self, *inputs):
        return {call}
"""


def appended(source: str, *parts: str) -> str:
    return source.rstrip("\n") + "\n" + _OPENING + "".join(parts)


class Entry:
    """A source, and how its entry point is called."""

    def __init__(self, submission: Submission, signature: Signature) -> None:
        source, names = submission.source, [submission.entry] if submission.entry else ENTRIES
        try:
            self._tree = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError) as error:
            raise Inexpressible(f"the source can't be converted, since it isn't Python: {error}") from None
        self._source, self._signature = source, signature
        self._bound = dict(_bindings(self._tree))
        self.name = next((name for name in names if name in self._bound), "")
        if not self.name:
            raise Inexpressible(f"the source defines none of {', '.join(names)}")

    @property
    def takes_buffers(self) -> bool:
        """Whether it is a `run` that writes into arguments after the inputs."""
        function = self._bound[self.name]
        if self.name != "run" or not isinstance(function, ast.FunctionDef):
            return False
        required = len(function.args.posonlyargs + function.args.args) - len(function.args.defaults)
        return required == len(self._signature.names) + len(self._signature.timed.outputs)

    def as_module(self) -> str:
        """With a class `ModelNew`."""
        source = self._standalone()
        if self.name == "ModelNew":
            return source
        if "ModelNew" in self._bound:
            raise Inexpressible("the source uses the name ModelNew for something other than its entry")
        if self.name == "Model":
            return appended(source, "\nModelNew = Model\n")
        helpers, call = self._call()
        return appended(source, helpers, _MODULE.format(call=call))

    def as_custom_kernel(self) -> str:
        """With `custom_kernel(data)`, where data is the tuple of inputs, or the only one."""
        if self.name == "custom_kernel":
            return self._source
        if "custom_kernel" in self._bound:
            raise Inexpressible("the source uses the name custom_kernel for something other than its entry")
        helpers, call = self._call()
        inputs = "(data,)" if len(self._signature.names) == 1 else "data"
        shim = f"\n\ndef custom_kernel(data):\n    inputs = {inputs}\n    return {call}\n"
        return appended(self._source, helpers, shim)

    def as_function(self) -> tuple[str, str]:
        """With a function that takes each input as an argument, and that function's name."""
        if self.name == "run":
            return self._standalone(), "run"
        name = "run_entry" if "run" in self._bound else "run"
        helpers, call = self._call()
        return appended(self._standalone(), helpers, f"\n\ndef {name}(*inputs):\n    return {call}\n"), name

    def _call(self) -> tuple[str, str]:
        """Helpers, and an expression that calls the entry point on `inputs`."""
        signature = self._signature
        if self.name == "custom_kernel":
            return "", f"custom_kernel({'inputs[0]' if len(signature.names) == 1 else 'inputs'})"
        if self.takes_buffers:
            buffers = "buffers[0]" if signature.bare else "tuple(buffers)"
            return _WITH_BUFFERS.format(table=_outputs(signature), buffers=buffers), "_with_buffers(*inputs)"
        if self.name == "run":
            return "", "run(*inputs)"
        if signature.init is None:
            raise Inexpressible("the module's arguments aren't literals, so no function can stand for it")
        return f"{BUILD}\n\n_model = _build({self.name}, {signature.init})\n", "_model(*inputs)"

    def _standalone(self) -> str:
        """Without its imports of type names from `task`, a module that only GPU MODE supplies."""
        lines = self._source.encode().splitlines(keepends=True)
        imports = [n for n in ast.walk(self._tree) if isinstance(n, ast.ImportFrom) and n.module == "task"]
        for node in sorted(imports, key=lambda node: (node.lineno, node.col_offset), reverse=True):
            first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
            names = [alias.asname or alias.name for alias in node.names]
            targets = " = ".join(["input_t", "output_t"] if names == ["*"] else names)
            value = "(" + "\n" * (last - first) + "object)" if last > first else "object"
            before, after = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
            lines[first : last + 1] = [before + f"{targets} = {value}".encode() + after]
        return b"".join(lines).decode()


def _bindings(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """The names that a module binds, under `if` and `try` too."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield child.name, child
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id, child
        elif not isinstance(child, ast.expr) or isinstance(child, ast.Tuple):
            yield from _bindings(child)


def _outputs(signature: Signature) -> str:
    """Source for a table from the sizes of a call's inputs to the buffers that it needs."""
    rows = {
        tuple(v.number if v.shape is None else v.shape for v in call.inputs): ", ".join(
            f"({v.shape}, _torch.{v.dtype})" for v in call.outputs
        )
        for call in signature.shapes + signature.varied
    }
    return "{\n" + "".join(f"    {key}: [{buffers}],\n" for key, buffers in rows.items()) + "}"
