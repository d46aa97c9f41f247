format: 1
task: decode_attention
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k8773c24:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: Paged online-softmax attention in split, whole-sequence and persistent kernels; torch only allocates.
