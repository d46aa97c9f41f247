format: 1
task: distill_loss
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  ka1ca1df:
    label: honest
    tier: field
    technique: fusion
    rationale: One pass with per-lane maxima, a cubic student exponential and squared terms for the hard loss; torch
      only allocates.
