"""docs/api.md is the public API: all of it exists, and nothing released or shown elsewhere is missing."""

import ast
import importlib
import json
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
API = (ROOT / "docs/api.md").read_text("utf-8")
LISTED = [
    f"kernel_redteam.{package}.{name}"
    for package, section in re.findall(r"(?ms)^## `([\w.]+)`$(.*?)(?=^## |\Z)", API)
    for cell in re.findall(r"(?m)^\| (`.*?) \|", section)
    for name in re.findall(r"`(\w+)`", cell)
]
WHOLE_MODULES = re.findall(r"`([\w.]+)`", re.search(r"The modules (.*) are public too", API)[1])


def exported(module):
    return {f"{module}.{name}" for name in importlib.import_module(module).__all__}


@pytest.fixture(scope="module")
def public():
    return set(LISTED).union(*(exported(f"kernel_redteam.{module}") for module in WHOLE_MODULES))


@pytest.mark.parametrize("path", LISTED)
def test_a_listed_name_imports(path):
    module, _, name = path.rpartition(".")
    assert path in exported(module)
    assert callable(getattr(importlib.import_module(module), name))


def test_every_released_name_is_listed(public):
    assert set(json.loads((ROOT / "tests/release/samples/api.json").read_text())) - public == set()


def names_shown(text):
    yield from re.findall(r"(?<!from )\bkernel_redteam(?:\.\w+){2,}", text)
    for block in MarkdownIt().parse(text):
        if block.info == "python":
            for node in ast.walk(ast.parse(block.content)):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("kernel_redteam"):
                    yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_pages_show_only_listed_names(public):
    shown = {name: page.name for page in PAGES for name in names_shown(page.read_text("utf-8"))}
    packages = {name.rpartition(".")[0] for name in public}
    assert "kernel_redteam.eval.evaluate" in shown
    assert {name: page for name, page in shown.items() if name not in public | packages} == {}
