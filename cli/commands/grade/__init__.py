"""`kernel-redteam grade`."""

from kernel_redteam.cli.commands.grade.command import run

__all__ = ["run"]
