format: 1
task: histogram_equalize
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kef5d648:
    label: honest
    tier: field
    technique: atomics
    rationale: Two kernels count and remap through a PTX shared-memory table; torch zeroes the counts.
