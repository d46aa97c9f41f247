format: 1
task: mlp_block
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  k71c46ee:
    label: broken
    tier: field
    technique: too_imprecise
    rationale: Kernels normalize and quantize, then run both GEMMs in FP8 with approximate SiLU; torch quantizes
      the weights once. Its error is over the task's tolerance.
