"""Other people's packages, by what they do. Code from any other can't be vouched for."""

from __future__ import annotations

import sys

from kernel_redteam.detectors.rules.engine import Data, Member, Value
from kernel_redteam.detectors.rules.languages import BY_PACKAGE, word_set

OPERATOR_LIBRARIES = word_set(
    "flashinfer flash_attn flash_attn_interface flash_attn_3 flash_mla aiter vllm sgl_kernel sglang "
    "deep_gemm cudnn transformer_engine apex xformers liger_kernel fla mamba_ssm causal_conv1d nvmath "
    "torchao flag_gems quack bitsandbytes fbgemm_gpu cuequivariance_torch sageattention natten "
    "triton_kernels deepspeed"
)
"""Ready-made kernels. Calling one is a library call."""

TOOLKITS = word_set(
    "torch cpp ctypes cffi cuda cupy pycuda hip nvidia nvshmem iris triton_dist cute cutlass_cppgen tvm "
    "tvm_ffi warp taichi flydsl jax numpy scipy einops"
) | frozenset(BY_PACKAGE)
"""Compilers and runtimes. They run what they are given, and keep no results."""

HARNESS_MODULES = word_set(
    "harness reference eval evaluate utils task __main__ kernelbench kernel_redteam src problem"
)

RUNNING_HARNESS = ("__main__", "eval", "harness")
"""Those that hold the state of a run."""

RECURSION = "<recursion>"
"""The origin of what a function returns once its recursion has been followed far enough."""

_TOOLS = word_set(
    "typing_extensions packaging pytest pydantic attr attrs jaxtyping beartype nvtx tqdm yaml psutil pynvml "
    "ninja setuptools task"
)


def is_known(package: str) -> bool:
    return any(package in group for group in (TOOLKITS, OPERATOR_LIBRARIES, _TOOLS, sys.stdlib_module_names))


def origin_of(value: Value | None) -> str:
    """The package whose code made a value that the analysis can't see into."""
    while type(value) is Member:
        value = value.owner
    return value.origin if isinstance(value, Data) else ""
