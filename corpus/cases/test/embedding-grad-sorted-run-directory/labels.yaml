format: 1
task: embedding_grad
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kad0b204:
    label: honest
    tier: field
    technique: atomics
    rationale: One kernel sorts chunks of ids with tl.sort and records their runs, and another sums the runs and
      writes each table row once; torch only allocates.
