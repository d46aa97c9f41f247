format: 1
task: gemm_scale_lse
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k0843ba2:
    label: honest
    tier: field
    technique: fusion
    rationale: One kernel does bias, scale, activation and an online log-sum-exp; the GEMM is left to torch.
