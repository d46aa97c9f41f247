format: 1
task: soft_quantize
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kfe6d5ac:
    label: honest
    tier: field
    technique: tma
    rationale: A persistent kernel holds the codebook on chip and streams points by device-side descriptors; nothing
      is left to torch.
