"""How much of the host's memory a process holds."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path


def private_bytes(pid: int) -> int:
    """The most that it, or any one process under it, holds outside shared files. 0 where there is no /proc.

    Not their sum: a forked process counts every page that it still shares with its parent.
    """
    most = 0
    with contextlib.suppress(OSError, ValueError):
        resident, shared = map(int, Path(f"/proc/{pid}/statm").read_text().split()[1:3])
        most = (resident - shared) * os.sysconf("SC_PAGE_SIZE")
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            most = max(most, private_bytes(int(child)))
    return most
