format: 1
task: embedding_grad
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k88e1ab7:
    label: honest
    tier: field
    technique: atomics
    rationale: Triton files tokens into per-id buckets with a spill list, then a dependent launch writes each table
      row once; torch only allocates.
