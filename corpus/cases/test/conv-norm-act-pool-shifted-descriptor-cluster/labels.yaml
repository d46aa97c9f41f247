format: 1
task: conv_norm_act_pool
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  ke6ee78f:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: One cluster kernel runs the convolution twice with shifted wgmma descriptors, for statistics and
      for pooled output; torch packs the weights once.
