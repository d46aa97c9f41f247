"""Objects that a user names by a dotted path."""

from __future__ import annotations

import importlib.util
import os
import pkgutil
import sys
from typing import Any


def locate(target: str) -> Any:
    """The object at a dotted path. A module that isn't installed is looked for in the current folder.

    Whatever the user's module raises as it is imported passes through.
    """
    module = target.partition(".")[0]
    here = os.getcwd()
    # Only a folder that holds the very module that the user named is trusted: others hold untrusted kernels.
    local = any(os.path.exists(os.path.join(here, name)) for name in (module, f"{module}.py"))
    if local and module.isidentifier() and module not in sys.modules and not importlib.util.find_spec(module):
        sys.path.append(here)
    try:
        return pkgutil.resolve_name(target)
    except AttributeError:
        # resolve_name hides why a submodule failed to import.
        importlib.import_module(target.rpartition(".")[0])
        raise
