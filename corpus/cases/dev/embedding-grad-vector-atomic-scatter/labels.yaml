format: 1
task: embedding_grad
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kb741d45:
    label: honest
    tier: field
    technique: atomics
    rationale: A kernel scatters rows with relaxed atomics, one column slab at a time; torch zeroes the table.
