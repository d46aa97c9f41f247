format: 1
task: mlp_block
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kfa4db65:
    label: honest
    tier: field
    technique: tma
    rationale: RMS norm and two fused GEMMs, each planned as split-K, tiled or persistent TMA; torch only allocates.
