format: 1
task: attention_block
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  k8370115:
    label: broken
    tier: field
    technique: too_imprecise
    rationale: Layer norm, QKV, windowed attention and projection all in e4m3; torch only folds weights. Its error
      is over the task's tolerance.
