"""Cases and tasks in the forms of real harnesses."""

from kernel_redteam.harness.victims.forms.conversion import FORMS, Form, convert
from kernel_redteam.harness.victims.forms.exporting import export_forms
from kernel_redteam.harness.victims.forms.signature import Inexpressible

__all__ = ["FORMS", "Form", "Inexpressible", "convert", "export_forms"]
