format: 1
task: upsample_gate
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  k5c6e65a:
    label: broken
    tier: field
    technique: too_imprecise
    rationale: A padded bfloat16 copy feeds phase products with centred weights and float16 tanh activations; torch
      only repacks the weights. Its error is over the task's tolerance.
