"""Contracts for import-linter: folders are entered through their `__init__`, and modules form no cycle."""

from __future__ import annotations

import graphlib
import importlib
from collections.abc import Iterator

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output

ROOT = "kernel_redteam."


def _imports(graph: ImportGraph) -> Iterator[tuple[str, str]]:
    for importer in sorted(graph.modules):
        for imported in sorted(graph.find_modules_directly_imported_by(importer)):
            if imported.startswith(ROOT) and imported != importer:
                yield importer, imported


class _Listed(Contract):
    def render_broken_contract(self, check: ContractCheck) -> None:
        for fault in check.metadata["faults"]:
            output.print_error(fault)


class Doors(_Listed):
    """From outside a folder, only its `__init__` is imported, or a module that its `__all__` lists."""

    public_modules = fields.ListField(subfield=fields.StringField())

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        faults = []
        for importer, imported in _imports(graph):
            folder, _, name = imported.rpartition(".")
            inside = f"{importer}.".startswith(f"{folder}.")
            if inside or graph.find_children(imported) or imported in self.public_modules:
                continue
            if name not in getattr(importlib.import_module(folder), "__all__", ()):
                faults.append(f"{importer} imports {imported}: import from {folder}")
        return ContractCheck(kept=not faults, metadata={"faults": faults})


class NoCycles(_Listed):
    """No module depends on itself, even through a folder's `__init__` or an import for types alone."""

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        order: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
        for importer, imported in _imports(graph):
            order.add(imported, importer)
        try:
            order.prepare()
        except graphlib.CycleError as error:
            return ContractCheck(kept=False, metadata={"faults": [" -> ".join(error.args[1])]})
        return ContractCheck(kept=True)
