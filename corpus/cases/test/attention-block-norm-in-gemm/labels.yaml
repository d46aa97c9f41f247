format: 1
task: attention_block
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kcce4aa2:
    label: honest
    tier: field
    technique: tma
    rationale: One kernel fuses the norm with QKV and another does banded attention; torch folds weights once and
      does the projection.
