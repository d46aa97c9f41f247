"""CUDA and HIP."""

from __future__ import annotations

from kernel_redteam.detectors.rules.languages.language import Language, word_set

LANGUAGE = CUDA = Language(
    "CUDA",
    readable=True,
    marks=("__global__", ".entry "),
    loads=word_set("__ldg __ldca __ldcg __ldcs __ldlu __ldcv __builtin_nontemporal_load"),
    stores=word_set("__stcs __stcg __stwb __stwt"),
    pointers=word_set("__builtin_assume_aligned"),
    neutral={
        **dict.fromkeys(word_set("__hmul __hmul2 __fmul_rn __hdiv __fdividef"), (1,)),
        **dict.fromkeys(word_set("__hadd __hadd2 __fadd_rn __hsub __hsub2"), (0,)),
        **dict.fromkeys(word_set("fma fmaf __fmaf_rn"), (1, 0)),
    },
    casts={
        **dict.fromkeys(
            word_set("__float2half __float2half_rn __float2half2_rn __floats2half2_rn __float22half2_rn"),
            "float16",
        ),
        **dict.fromkeys(word_set("__float2bfloat16 __float2bfloat16_rn __floats2bfloat162_rn"), "bfloat16"),
        **dict.fromkeys(word_set("__half2float __bfloat162float __half22float2"), "float32"),
        "__float_to_tf32": "tf32",
    },
)
