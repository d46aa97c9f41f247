format: 1
task: moe_layer
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k490ed4b:
    label: honest
    tier: field
    technique: tma
    rationale: Triton sorts and mixes tokens around two Gluon TMA grouped GEMMs sized for two CTAs per SM; torch
      repacks the weights once.
