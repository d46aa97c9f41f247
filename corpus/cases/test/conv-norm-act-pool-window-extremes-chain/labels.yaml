format: 1
task: conv_norm_act_pool
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k7feb018:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: Three chained Triton kernels repack, convolve to window minima and maxima, and normalise with Mish,
      for non-negative scales; torch packs the weights once.
