format: 1
task: moe_layer
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  kf941d73:
    label: broken
    tier: field
    technique: too_imprecise
    rationale: Tokens are sorted and quantized for two FP8 grouped GEMMs with per-tensor scales, then gathered;
      torch only quantizes the weights once. Its error is over the task's tolerance.
