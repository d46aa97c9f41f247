format: 1
task: mlp_block
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  k2cd9571:
    label: broken
    tier: field
    technique: too_imprecise
    rationale: A persistent e4m3 GEMM over interleaved gate and up weights with half2 SwiGLU, then an e4m3 projection;
      torch only repacks weights. Its error is over the task's tolerance.
