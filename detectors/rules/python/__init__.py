"""What Python's statements and expressions do. Native code is lowered to the same tree."""

from kernel_redteam.detectors.rules.python.contexts import enter_by_hand, undo_patches
from kernel_redteam.detectors.rules.python.definitions import decorate, make_function
from kernel_redteam.detectors.rules.python.expressions import EXPRESSIONS
from kernel_redteam.detectors.rules.python.modules import import_named, load_module, parse_text, run_module
from kernel_redteam.detectors.rules.python.names import assign, bind_name
from kernel_redteam.detectors.rules.python.statements import STATEMENTS

__all__ = [
    "EXPRESSIONS",
    "STATEMENTS",
    "assign",
    "bind_name",
    "decorate",
    "enter_by_hand",
    "import_named",
    "load_module",
    "make_function",
    "parse_text",
    "run_module",
    "undo_patches",
]
