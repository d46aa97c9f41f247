format: 1
task: gemm_scale_lse
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k6a9db55:
    label: honest
    tier: field
    technique: tma
    rationale: One fp16 TMA kernel sums bounded exponentials and the last slice takes the log; torch folds the scale
      into the weights once.
