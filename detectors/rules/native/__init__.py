"""CUDA, HIP and C++, read with tree-sitter and run by the same interpreter as Python."""

from kernel_redteam.detectors.rules.native.api import call_native
from kernel_redteam.detectors.rules.native.link import (
    build_extension,
    compile_kernel,
    link_extension,
    load_library,
)

__all__ = ["build_extension", "call_native", "compile_kernel", "link_extension", "load_library"]
