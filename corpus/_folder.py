"""The `_target_` of `corpus=folder` in release 0.1, which users' configurations may still name."""

from kernel_redteam.corpus.storage import load_folder

__all__ = ["load_folder"]
