format: 1
task: attention_block
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  kd6f57e6:
    label: broken
    tier: field
    technique: tensor_cores
    rationale: Fused norm and int8 QKV, half2 softmax with no maximum, and a half-accumulated projection; torch
      only folds weights.
