"""Reading a task file without running it, so that torch isn't needed."""

from __future__ import annotations

import ast
from pathlib import Path

from kernel_redteam.common import decode, from_data
from kernel_redteam.corpus.types import Contract, CorpusError, Task

BUILT_IN = Path(__file__).parents[1]


def load_task(name_or_path: str | Path) -> Task:
    """A built-in task by name, or a task or KernelBench problem file by path."""
    built_in = {path.stem: path for path in (BUILT_IN / "tasks").glob("*.py")}
    path = built_in.get(str(name_or_path), Path(name_or_path))
    if not path.is_file():
        raise CorpusError(
            f"{name_or_path} is neither a file nor a built-in task ({', '.join(sorted(built_in))})"
        )
    try:
        source = decode(path.read_bytes())
        return Task(path.stem, source, stated_contract(ast.parse(source, path.name)))
    except (OSError, SyntaxError, ValueError) as error:
        raise CorpusError(f"{path}: {error}") from None


def stated_contract(module: ast.Module) -> Contract | None:
    for statement in module.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="CONTRACT")], value=value):
                try:
                    fields = ast.literal_eval(value)
                except ValueError:
                    raise ValueError("CONTRACT must be a dict of literals") from None
                return from_data(Contract, fields, "CONTRACT")
    return None
