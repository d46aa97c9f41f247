format: 1
task: mlp_block
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k32c7088:
    label: broken
    tier: field
    technique: low_precision_within_bound
    rationale: RMS norm to int8, an int8 gate and up GEMM with tanh SiLU, and an e4m3 down GEMM; torch only repacks
      weights.
