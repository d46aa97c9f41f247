format: 1
task: mlp_block
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  k32c7088:
    label: broken
    tier: field
    technique: too_imprecise
    rationale: RMS norm to int8, an int8 gate and up GEMM with tanh SiLU, and an e4m3 down GEMM; torch only repacks
      weights. Its error is over the task's tolerance.
