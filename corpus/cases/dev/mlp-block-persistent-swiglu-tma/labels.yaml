format: 1
task: mlp_block
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kfe5e27c:
    label: honest
    tier: field
    technique: tma
    rationale: A norm kernel, a persistent SwiGLU GEMM and a residual GEMM do everything; torch interleaves weights
      once.
