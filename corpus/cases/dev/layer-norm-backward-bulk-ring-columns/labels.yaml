format: 1
task: layer_norm_backward
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k772a7f5:
    label: honest
    tier: field
    technique: tma
    rationale: Rows stream through a bulk-copy ring with threads owning columns, and a second kernel folds the partial
      sums; torch only allocates.
