format: 1
task: clipped_adamw
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  ka2a3ce0:
    label: honest
    tier: field
    technique: fusion
    rationale: One cooperative kernel holds the gradient on chip across a grid sync and then updates; torch only
      allocates.
