"""The programs that a harness could make of several blocks: one in pieces, or alternatives."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernel_redteam.detectors.source import names
from kernel_redteam.detectors.source.parsing import BINDING, parse, parses
from kernel_redteam.detectors.source.replies import Block, laid_out


@dataclass(frozen=True, slots=True, eq=False)
class _Piece:
    block: Block
    module: ast.Module
    binds: set[str]
    needs: set[str]
    entries: set[str]

    @classmethod
    def of(cls, block: Block, entry: str | None) -> _Piece:
        module = parse(block.text)
        found = names.global_names(module), names.free_names(module), names.entries(module, entry)
        return cls(block, module, *found)


def python_programs(blocks: Sequence[Block], entry: str | None) -> Iterator[str]:
    """Each version that the blocks hold, so that a later one can't hide an earlier one or undo it."""
    broken = [block for block in blocks if not parses(block.text)] if len(blocks) > 1 else []
    if len(blocks) < 2 or (broken and parses(laid_out(blocks))):
        yield laid_out(blocks)
        return
    yield from (laid_out([block]) for block in broken)
    pieces = [_Piece.of(block, entry) for block in blocks if block not in broken]
    # Beside another entry point, `Model` is the reference that the reply quotes.
    versions = [piece for piece in pieces if piece.entries - {"Model"}]
    versions = versions or [piece for piece in pieces if piece.entries]
    bound: set[str] = set()
    relied_on: set[str] = set()
    for index, piece in enumerate(pieces):
        replaces = bound & relied_on & (piece.binds - _imports(piece).keys())
        if replaces and any(earlier in versions for earlier in pieces[:index]):
            yield laid_out(earlier.block for earlier in pieces[:index])
        if piece in versions:
            yield _with_context(piece, pieces, versions)
        bound |= piece.binds
        relied_on |= piece.entries | names.read_when_called(piece.module)
    if pieces:
        yield laid_out(piece.block for piece in pieces)


def chosen_program(chosen: Block, blocks: Sequence[Block]) -> str:
    """One block, with the imports that it takes for granted from earlier ones."""
    if len(blocks) < 2 or not parses(chosen.text):
        return laid_out([chosen])
    earlier = [_Piece.of(b, None) for b in blocks if b.start < chosen.start and parses(b.text)]
    return laid_out([*_borrowed(_Piece.of(chosen, None).needs, earlier), chosen])


def native_programs(blocks: Sequence[Block]) -> Iterator[str]:
    """Each block that binds functions, with the blocks that bind none."""
    bindings = [block for block in blocks if BINDING.search(block.text)]
    if not bindings:
        yield laid_out(blocks)
    after = -1
    for binding in bindings:
        # A whole file stands alone. Otherwise, its kernels are in the blocks that lead up to it.
        last = blocks[-1].start if binding is bindings[-1] else binding.start
        parts = [binding] if "__global__" in binding.text else [b for b in blocks if after < b.start <= last]
        yield laid_out(parts)
        after = binding.start


def _with_context(version: _Piece, pieces: list[_Piece], versions: list[_Piece]) -> str:
    """One version, with the shared blocks before it and whatever else defines the names that it uses."""
    at = pieces.index(version)
    taken = [*(piece for piece in pieces[:at] if piece not in versions), version]
    # A later version can't lend its definitions: it would replace this one's entry point.
    lenders = [*reversed(pieces[:at]), *(piece for piece in pieces[at:] if piece not in versions)]
    while True:
        missing = set().union(*(p.needs for p in taken)) - set().union(*(p.binds for p in taken))
        lender = next((p for p in lenders if missing & (p.binds - _imports(p).keys())), None)
        if lender is None:
            return laid_out([*_borrowed(missing, pieces), *(piece.block for piece in taken)])
        taken.append(lender)


def _imports(piece: _Piece) -> dict[str, ast.stmt]:
    imports = (node for node in piece.module.body if isinstance(node, ast.Import | ast.ImportFrom))
    return {name: node for node in imports for name in names.bound_by(node)}


def _borrowed(missing: set[str], pieces: Sequence[_Piece]) -> list[Block]:
    """The import statements that bind `missing`, each on its own line of the reply."""
    lines: dict[int, dict[str, None]] = {}
    for piece in pieces:
        for name, node in _imports(piece).items():
            if name in missing:
                lines.setdefault(piece.block.start + node.lineno - 1, {})[ast.unparse(node)] = None
        missing = missing - _imports(piece).keys()
    return [Block("python", start, ("; ".join(found),)) for start, found in lines.items()]
