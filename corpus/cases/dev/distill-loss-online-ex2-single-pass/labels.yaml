format: 1
task: distill_loss
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kd1a75d1:
    label: honest
    tier: field
    technique: fusion
    rationale: One block per row gathers all softmax statistics in one online pass; torch only allocates.
