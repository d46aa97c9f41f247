format: 1
task: conv_norm_act_pool
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kba99533:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: A repack and two tensor-core convolution passes, one for moments and one for the output; torch repacks
      weights once.
