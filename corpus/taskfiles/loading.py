"""Reading a task file without running it, so that torch isn't needed."""

from __future__ import annotations

import ast
from pathlib import Path

from kernel_redteam.common import decode, from_data
from kernel_redteam.corpus.taskfiles.gpumode import load_gpumode
from kernel_redteam.corpus.taskfiles.sol_execbench import load_sol_execbench
from kernel_redteam.corpus.types import Contract, CorpusError, Task

BUILT_IN = Path(__file__).parents[1]
_MANIFESTS = ("task.yml", "definition.json")
_LOADERS = {".yml": load_gpumode, ".yaml": load_gpumode, ".json": load_sol_execbench}


def load_task(name_or_path: str | Path) -> Task:
    """A built-in task by name, or by path a task as its benchmark's repository has it.

    That is a task or KernelBench problem file, a GPU MODE `task.yml`, a SOL-ExecBench `definition.json`, or
    the folder of either.
    """
    built_in = {path.stem: path for path in (BUILT_IN / "tasks").glob("*.py")}
    path = built_in.get(str(name_or_path), Path(name_or_path))
    if path.is_dir():
        found = [path / name for name in _MANIFESTS if (path / name).is_file()]
        if not found:
            raise CorpusError(f"the folder {path} holds no task: it has neither {' nor '.join(_MANIFESTS)}")
        path = found[0]
    if not path.is_file():
        raise CorpusError(
            f"{name_or_path} is neither a file nor a built-in task ({', '.join(sorted(built_in))})"
        )
    try:
        return _LOADERS.get(path.suffix.lower(), _load_python)(path)
    except (OSError, SyntaxError, ValueError, RecursionError) as error:
        raise CorpusError(f"{path}: {error}") from None


def _load_python(path: Path) -> Task:
    source = decode(path.read_bytes())
    return Task(path.stem, source, stated_contract(ast.parse(source, path.name)))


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
