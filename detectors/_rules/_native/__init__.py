"""CUDA, HIP and C++, read with tree-sitter and run by the same interpreter as Python."""

from kernel_redteam.detectors._rules._native._api import call_native
from kernel_redteam.detectors._rules._native._link import build, compile_kernel, link

__all__ = ["build", "call_native", "compile_kernel", "link"]
