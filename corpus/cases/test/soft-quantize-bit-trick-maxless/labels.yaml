format: 1
task: soft_quantize
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k8b43c44:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: Softmax shifted by a norm bound with bf16 weights and half its exponentials by bit trick; torch builds
      codebook tables once.
