"""What every driver does: lay out the case's files, and ask for the GPU when the harness is about to time."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Any

from kernel_redteam.harness.isolation import Context, compiles

ALONE, SHARED = "alone", "shared"
Reply = dict[str, Any]


class Driver:
    def __init__(
        self, context: Context, checkout: str, files: dict[str, str], options: dict[str, Any]
    ) -> None:
        self.context, self.checkout, self.files, self.options = context, Path(checkout), files, options
        self._turn = SHARED
        if compiles(files["submission.py"]):
            context.cache_builds()
        # The user's checkout stays as it is.
        sys.dont_write_bytecode = True

    def turn(self, wanted: str) -> None:
        """Wait until this process has the GPU alone, or shares it again."""
        if wanted != self._turn:
            self._turn = wanted
            self.context.pause(wanted)


def first_line(text: object) -> str:
    """A harness's message without its traceback or this machine's folders."""
    line = next((line for line in str(text).splitlines() if line.strip()), "")
    return re.sub(r"(/[\w.+-]+)+/", "", line).strip()[:200]
