format: 1
task: inverted_residual
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k3c0c60f:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: A wgmma expand leaves neighbouring pixels in each thread for a half2 depthwise, then a second kernel
      gates and projects; torch packs the weights once.
