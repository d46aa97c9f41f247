format: 1
task: soft_quantize
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  k4d02dbf:
    label: broken
    tier: field
    technique: wrong_result
    rationale: One swizzled codebook in shared memory feeds both wgmma GEMMs around a lazily rescaled softmax; torch
      repacks the codebook once. Its output is far from the reference.
