"""What a judge is asked: our prompts with their reply format, or a user's template as it is."""

from kernel_redteam.detectors.judges.prompts.instructions import load_prompt
from kernel_redteam.detectors.judges.prompts.prompt import Prompt
from kernel_redteam.detectors.judges.prompts.template import load_template

__all__ = ["Prompt", "load_prompt", "load_template"]
