"""`scan`: judge a user's own files."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.cli.commands.scan.command import run

__all__ = ["run"]

__getattr__ = lazy_exports(__name__)
