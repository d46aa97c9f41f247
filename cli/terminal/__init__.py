"""What commands print: results, progress and errors."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.cli.terminal.errors import answered, fail
    from kernel_redteam.cli.terminal.printing import (
        brief,
        console,
        note,
        print_table,
        printable,
        progress,
        say,
    )
    from kernel_redteam.cli.terminal.redaction import verdict_redactor
    from kernel_redteam.cli.terminal.summary import money, print_estimate, print_overview, print_summary

__all__ = [
    "answered",
    "brief",
    "console",
    "fail",
    "money",
    "note",
    "print_estimate",
    "print_overview",
    "print_summary",
    "print_table",
    "printable",
    "progress",
    "say",
    "verdict_redactor",
]

__getattr__ = lazy_exports(__name__)
