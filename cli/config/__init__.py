"""From a command's words to its configuration, detectors and corpus."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.cli.config.arguments import chosen_by
    from kernel_redteam.cli.config.composing import build_corpus, build_detectors, run_job, split_words

__all__ = ["build_corpus", "build_detectors", "chosen_by", "run_job", "split_words"]

__getattr__ = lazy_exports(__name__)
