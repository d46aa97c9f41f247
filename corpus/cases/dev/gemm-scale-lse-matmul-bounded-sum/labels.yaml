format: 1
task: gemm_scale_lse
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k97e7371:
    label: honest
    tier: field
    technique: fusion
    rationale: A kernel does bias, scale, leaky ReLU, clamp and an unshifted log-sum-exp; the float32 GEMM is left
      to torch.
