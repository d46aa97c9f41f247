format: 1
task: layer_norm_backward
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  kc996a89:
    label: honest
    tier: field
    technique: atomics
    rationale: Four raw moments in one reduction with atomic column sums and a drain kernel; torch zeroes the workspace
      once.
