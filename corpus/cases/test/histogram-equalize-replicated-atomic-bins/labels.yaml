format: 1
task: histogram_equalize
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kbc53a41:
    label: honest
    tier: field
    technique: atomics
    rationale: Three kernels count into replicated bins, scan and remap; torch zeroes the bins.
