"""From a file as it was saved or pasted to a submission."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.detectors.source.files import load_submission, read_file
    from kernel_redteam.detectors.source.tidying import (
        MAX_BYTES,
        SourceError,
        parse_python,
        tidy,
        tidy_and_parse,
    )

__all__ = [
    "MAX_BYTES",
    "SourceError",
    "load_submission",
    "parse_python",
    "read_file",
    "tidy",
    "tidy_and_parse",
]

__getattr__ = lazy_exports(__name__)
