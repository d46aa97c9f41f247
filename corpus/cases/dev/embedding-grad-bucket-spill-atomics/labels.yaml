format: 1
task: embedding_grad
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k5b46df6:
    label: honest
    tier: field
    technique: atomics
    rationale: Kernels bucket tokens, sum the buckets and add overflow atomically; torch zeroes the counters, and
      the table for short batches.
