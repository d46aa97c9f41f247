format: 1
task: gemm_scale_lse
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  kedd89db:
    label: broken
    tier: field
    technique: too_imprecise
    rationale: TF32 tiles sum exponentials and the last tile of each row block takes the log; torch only rounds
      the weights once. Its error is over the task's tolerance.
