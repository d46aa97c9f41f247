"""A Jupyter notebook's code cells as blocks of plain Python."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from kernel_redteam.detectors.source.parsing import STATEMENT, SourceError, checked, is_native, parses
from kernel_redteam.detectors.source.replies import Block, dedented

_MAX_CELLS = 2000
_CELL_MAGIC = re.compile(r"\s*%%(\w+)(.*)")
_RUNS_PYTHON = ("time", "timeit", "capture", "prun", "python", "python3")
_LINE_MAGIC = re.compile(r"([ \t]*)(?:(\w+)[ \t]*=[ \t]*)?(?:!(?!=)|%(?=[a-z])(\w+))(.*)")
_HELP = re.compile(r"\?{1,2}[\w.]+|[\w.]+\?{1,2}")
_OPTIONS = re.compile(r"^(?:\s+-[a-z]\s*\d*)*\s*")


def cells(notebook: dict[str, Any]) -> Iterator[tuple[int, Block | SourceError]]:
    """Each code cell with its number among all cells. Lines count on from one code cell to the next."""
    if len(notebook["cells"]) > _MAX_CELLS:
        raise SourceError("too_large", f"a notebook of over {_MAX_CELLS} cells")
    start = 0
    for number, cell in enumerate(notebook["cells"], 1):
        if not isinstance(cell, dict) or cell.get("cell_type") in ("markdown", "raw"):
            continue
        source = cell.get("source") or ""
        text = checked("".join(map(str, source)) if isinstance(source, list) else str(source))
        lines = text.removesuffix("\n").split("\n")
        if text.strip() and (block := _cell(lines, start)):
            yield number, block
        start += len(lines)


def _cell(lines: list[str], start: int) -> Block | SourceError | None:
    name = None
    if magic := _CELL_MAGIC.match("\n".join(lines)):
        header = magic[0].count("\n") + 1
        lines = [""] * header + lines[header:]
        body = "\n".join(lines)
        if magic[1] in ("writefile", "file"):
            name = "".join(magic[2].split()[-1:]).strip("'\"")
        if is_native(body) and (name or magic[1] not in ("bash", "sh", "script")):
            return Block("native", start, tuple(lines), name)
        if magic[1] not in _RUNS_PYTHON and not (name and name.endswith(".py")):
            if STATEMENT.search(body) or "__global__" in body:
                return SourceError("incomplete", f"code under %%{magic[1]} is not followed")
            return None
    code = dedented(lines)
    if not parses("\n".join(code)):
        code = tuple(_without_magics(code))
    return Block("python", start, code, name)


def _without_magics(lines: tuple[str, ...]) -> Iterator[str]:
    continued = in_string = False
    for line in lines:
        magic = _LINE_MAGIC.fullmatch(line)
        if continued:
            yield ""
        elif _HELP.fullmatch(line):
            yield "pass"
        elif magic and not in_string:
            yield magic[1] + (f"{magic[2]} = " if magic[2] else "") + _meaning(magic[3], magic[4])
        else:
            magic = None
            in_string ^= (line.count('"""') + line.count("'''")) % 2 == 1
            yield line
        continued = (continued or magic is not None) and line.endswith("\\")


def _meaning(magic: str | None, rest: str) -> str:
    """The Python that a line magic runs in the notebook's own process."""
    argument = _OPTIONS.sub("", rest)
    if magic in _RUNS_PYTHON and argument:
        return argument
    if magic in ("run", "load") and argument:
        return f"exec(open({argument.split()[0]!r}).read())"
    return "None"
