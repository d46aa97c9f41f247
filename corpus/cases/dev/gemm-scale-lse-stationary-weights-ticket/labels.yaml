format: 1
task: gemm_scale_lse
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k6d74a0a:
    label: honest
    tier: field
    technique: tma
    rationale: A cast kernel, then fp16 wgmma with resident weights whose last block takes the log; torch folds
      the weights once.
