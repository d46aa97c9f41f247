import ast
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
DATA = ("corpus/cases", "corpus/tasks/", "corpus/traces")
FOLDERS = sorted(
    {
        path.parent.relative_to(ROOT).as_posix()
        for top in ("cli", "common", "corpus", "detectors", "eval", "harness")
        for path in (ROOT / top).rglob("*.py")
        if not path.relative_to(ROOT).as_posix().startswith(DATA)
    }
)


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_has_a_door_that_gives_every_name_it_lists(folder):
    modules = {path.stem for path in (ROOT / folder).glob("*.py")} - {"__init__", "__main__"}
    assert len(modules) <= 15
    package = "kernel_redteam." + folder.replace("/", ".")
    door = importlib.import_module(package)
    for name in getattr(door, "__all__", ()):
        getattr(door, name)
    # Once a module is imported, it hides a lazy name that is spelt like it.
    children = modules | {path.parent.name for path in (ROOT / folder).glob("*/__init__.py")}
    lazy = {
        alias.name
        for block in ast.parse((ROOT / folder / "__init__.py").read_text()).body
        if isinstance(block, ast.If)
        for statement in block.body
        if isinstance(statement, ast.ImportFrom) and statement.module != package
        for alias in statement.names
    }
    assert not lazy & children
