format: 1
task: clipped_adamw
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kb180239:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: A sum-of-squares kernel is followed by an early-launched update kernel that walks backwards; torch
      only allocates.
