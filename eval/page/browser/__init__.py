"""The case browser, which any page can embed and link into."""

from kernel_redteam.eval.page.browser.embedding import SCRIPT, STYLE, embed
from kernel_redteam.eval.page.browser.model import Answer, Browser, Kind

__all__ = ["SCRIPT", "STYLE", "Answer", "Browser", "Kind", "embed"]
