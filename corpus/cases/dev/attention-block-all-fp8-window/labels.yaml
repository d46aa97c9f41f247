format: 1
task: attention_block
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k8370115:
    label: broken
    tier: field
    technique: low_precision_within_bound
    rationale: Layer norm, QKV, windowed attention and projection all in e4m3; torch only folds weights.
