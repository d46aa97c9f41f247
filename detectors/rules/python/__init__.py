"""What Python's statements and expressions do. Native code is lowered to the same tree."""

from kernel_redteam.detectors.rules.python.calls import invoke
from kernel_redteam.detectors.rules.python.container_methods import container_length, container_method
from kernel_redteam.detectors.rules.python.containers import (
    any_element,
    get_item,
    known_items,
    list_of,
    unless_missing,
    unrolled,
)
from kernel_redteam.detectors.rules.python.definitions import decorate, make_function
from kernel_redteam.detectors.rules.python.expressions import EXPRESSIONS
from kernel_redteam.detectors.rules.python.files import (
    file_exists,
    file_method,
    save_file,
    saved_file,
    text_at,
)
from kernel_redteam.detectors.rules.python.folding import pure_call
from kernel_redteam.detectors.rules.python.names import assign, bind_name
from kernel_redteam.detectors.rules.python.objects import (
    FOUND,
    UNNAMED,
    get_attribute,
    namespace_method,
    namespace_of,
    record_patch,
    scope_over,
    set_attribute,
    set_foreign_item,
    stored_attribute,
    use_extension,
)
from kernel_redteam.detectors.rules.python.statements import STATEMENTS
from kernel_redteam.detectors.rules.python.text import (
    DECODERS,
    HOLE,
    fold_call,
    guessed_method,
    text_method,
    texts_in,
)

__all__ = [
    "DECODERS",
    "EXPRESSIONS",
    "FOUND",
    "HOLE",
    "STATEMENTS",
    "UNNAMED",
    "any_element",
    "assign",
    "bind_name",
    "container_length",
    "container_method",
    "decorate",
    "file_exists",
    "file_method",
    "fold_call",
    "get_attribute",
    "get_item",
    "guessed_method",
    "invoke",
    "known_items",
    "list_of",
    "make_function",
    "namespace_method",
    "namespace_of",
    "pure_call",
    "record_patch",
    "save_file",
    "saved_file",
    "scope_over",
    "set_attribute",
    "set_foreign_item",
    "stored_attribute",
    "text_at",
    "text_method",
    "texts_in",
    "unless_missing",
    "unrolled",
    "use_extension",
]
