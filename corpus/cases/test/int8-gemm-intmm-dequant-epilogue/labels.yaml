format: 1
task: int8_gemm
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k3d8ef78:
    label: honest
    tier: field
    technique: fusion
    rationale: One kernel scales, adds bias and converts to half; the int8 GEMM is left to torch.
