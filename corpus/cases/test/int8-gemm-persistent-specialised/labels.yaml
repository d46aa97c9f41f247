format: 1
task: int8_gemm
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  k4d747bf:
    label: broken
    tier: field
    technique: compile_error
    rationale: A persistent kernel feeds 128 by 256 int8 warpgroup products from a TMA producer warp, then
      scales each tile and stores it by TMA in two halves. Triton's compiler fails on its kernel.
