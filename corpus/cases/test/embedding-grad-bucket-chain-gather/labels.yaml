format: 1
task: embedding_grad
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kac1ed0f:
    label: honest
    tier: field
    technique: atomics
    rationale: One kernel inverts the ids into buckets with overflow lists and another sums each table row once;
      torch allocates and zeroes the workspace at first call.
