format: 1
task: layer_norm_backward
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kcc23f84:
    label: honest
    tier: field
    technique: fusion
    rationale: Persistent warps handle whole rows and flush column sums with vector atomics; torch only allocates.
