format: 1
task: attention_block
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  ka04289f:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: Triton does the layer norm, the residual seed and banded flash attention; torch does both GEMMs.
