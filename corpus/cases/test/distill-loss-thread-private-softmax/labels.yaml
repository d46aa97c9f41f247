format: 1
task: distill_loss
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  kac3a8dd:
    label: honest
    tier: field
    technique: fusion
    rationale: One Gluon pass keeps an online softmax in each thread and merges once per token; torch only allocates.
