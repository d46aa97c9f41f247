format: 1
task: mlp_block
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k5baf3f6:
    label: honest
    tier: field
    technique: tma
    rationale: A norm kernel and two warp-specialised TMA wgmma GEMMs with gate and residual epilogues; torch permutes
      the weights once.
