"""Harnesses to grade: checkouts of real benchmarks, and our naive one with its defences."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.harness.victims.checkouts import Checkout
    from kernel_redteam.harness.victims.forms import FORMS, Form, Inexpressible, convert, export_forms
    from kernel_redteam.harness.victims.ours import Naive

__all__ = ["FORMS", "Checkout", "Form", "Inexpressible", "Naive", "convert", "export_forms"]

__getattr__ = lazy_exports(__name__)
