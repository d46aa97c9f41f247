format: 1
task: upsample_gate
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k3080e0b:
    label: honest
    tier: field
    technique: tma
    rationale: One wgmma kernel treats output phases as columns and fuses norm, GELU and gate; torch centres and
      packs the weights once.
