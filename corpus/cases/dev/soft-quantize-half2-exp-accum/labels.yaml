format: 1
task: soft_quantize
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  kee82a7d:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: Online softmax with half2 exponentials and half accumulation; torch sorts the codebook once.
