format: 1
task: inverted_residual
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k5d7fd43:
    label: honest
    tier: field
    technique: fusion
    rationale: One kernel fuses the expansion, depthwise convolution, activations and channel sums, a second folds
      the squeeze gate into the projection weights, and a third projects and adds the residual, leaving torch only
      allocation and copies of non-contiguous or misaligned inputs.
