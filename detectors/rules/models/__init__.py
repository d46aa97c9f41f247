"""What calls do when their code isn't in the file: built-ins, torch and the standard library."""

from kernel_redteam.detectors.rules.models.dispatch import call_value

__all__ = ["call_value"]
