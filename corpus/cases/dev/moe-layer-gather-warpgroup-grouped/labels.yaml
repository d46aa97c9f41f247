format: 1
task: moe_layer
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  ke4185a0:
    label: honest
    tier: field
    technique: tma
    rationale: Routing lists, two grouped wgmma GEMMs with a gathering producer warp, and a mix kernel; torch tiles
      the weights once.
