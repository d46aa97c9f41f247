format: 1
task: soft_quantize
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kcb70e04:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: An autotuned flash-style kernel attends over the codebook; torch makes the code norms once.
