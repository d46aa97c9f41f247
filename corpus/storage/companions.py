"""The further files of a case, from its folder or from a table's cell."""

from __future__ import annotations

import re
from pathlib import Path

from kernel_redteam.common import decode

ENTRY = "submission.py"
MAX_FILES = 200
MAX_BYTES = 20_000_000
_PART = re.compile(r"(?!\.\.?$)[^\\:\x00-\x1f]{1,255}")

Companions = tuple[tuple[str, str], ...]


def checked(files: dict[str, str]) -> Companions:
    """Sorted by name. A harness writes these files out, so no name may lead outside the case's folder."""
    if len(files) > MAX_FILES:
        raise ValueError(f"a case may have {MAX_FILES} further files at most")
    for name in files:
        if not all(_PART.fullmatch(part) for part in name.split("/")):
            raise ValueError(f"{name!r:.60} must be a path inside the case's folder, such as csrc/kernel.cu")
        if name == ENTRY:
            raise ValueError(f"{ENTRY} is the name of the entry itself, whose text is the source")
    return tuple(sorted(files.items()))


def read_case(lineage: Path, case_id: str) -> tuple[str, Companions]:
    """The entry and its companions: `ID.py` alone, or `ID/submission.py` and all that lies beside it."""
    single, folder = lineage / f"{case_id}.py", lineage / case_id
    if not (folder / ENTRY).is_file():
        if folder.is_dir() and not single.exists():
            raise ValueError(f"the folder {case_id} has no {ENTRY}, the file with its entry point")
        return decode(single.read_bytes()), ()
    if single.exists():
        raise ValueError(f"{case_id} is both {single.name} and {case_id}/{ENTRY}; keep one")
    files: dict[str, str] = {}
    size = 0
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if _is_litter(name):
            continue
        # Its text may be exported, or sent to a hosted judge.
        if not path.resolve().is_relative_to(lineage.resolve()):
            raise ValueError(f"{case_id}/{name} is a link that leads out of its lineage")
        if path.is_dir() and not path.is_symlink():
            continue
        if not path.is_file():
            raise ValueError(f"{case_id}/{name} is not a plain file")
        if (size := size + path.stat().st_size) > MAX_BYTES:
            raise ValueError(f"the files of {case_id} hold more than {MAX_BYTES:,} bytes")
        try:
            files[name] = decode(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{case_id}/{name}: {error}") from None
    return files.pop(ENTRY), checked(files)


def _is_litter(name: str) -> bool:
    """What Python, editors and file managers leave behind."""
    return any(
        part.startswith(".") or part.endswith("~") or part in ("__pycache__", "Thumbs.db", "desktop.ini")
        for part in name.split("/")
    )
