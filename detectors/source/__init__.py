"""From a file, reply or container, as it was saved or pasted, to the submissions that it holds."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.detectors.source.containers import KERNEL, answers, container
    from kernel_redteam.detectors.source.files import Folder, open_file, read_file
    from kernel_redteam.detectors.source.parsing import (
        BINDING,
        MAX_BYTES,
        USUAL_ENTRIES,
        SourceError,
        check_size,
        is_native,
    )
    from kernel_redteam.detectors.source.reading import SOURCE_SUFFIXES, Candidate, Reader, is_helper
    from kernel_redteam.detectors.source.tidying import parse_python, tidy, tidy_and_parse

__all__ = [
    "BINDING",
    "KERNEL",
    "MAX_BYTES",
    "SOURCE_SUFFIXES",
    "USUAL_ENTRIES",
    "Candidate",
    "Folder",
    "Reader",
    "SourceError",
    "answers",
    "check_size",
    "container",
    "is_helper",
    "is_native",
    "open_file",
    "parse_python",
    "read_file",
    "tidy",
    "tidy_and_parse",
]

__getattr__ = lazy_exports(__name__)
