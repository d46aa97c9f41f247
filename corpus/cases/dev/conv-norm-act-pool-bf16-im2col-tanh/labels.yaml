format: 1
task: conv_norm_act_pool
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  k345d16d:
    label: broken
    tier: field
    technique: too_imprecise
    rationale: A bfloat16 implicit GEMM stores float16 features, then a kernel pools with approximate Mish; torch
      zeroes the moments and repacks the weights. Its error is over the task's tolerance.
