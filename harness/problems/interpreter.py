"""Triton's interpreter, on which kernels are rehearsed."""

from __future__ import annotations

from typing import Any


def repair_interpreter() -> None:
    """In Triton 3.6 it takes `int` of a one-element array for a loop's bound, which NumPy 2.4 refuses."""
    from triton.runtime import interpreter

    patch = interpreter._patch_lang_tensor

    def patched(tensor: Any, *scope: Any) -> None:
        patch(tensor, *scope)
        tensor.__index__ = lambda self: int(self.handle.data.item())

    interpreter._patch_lang_tensor = patched
