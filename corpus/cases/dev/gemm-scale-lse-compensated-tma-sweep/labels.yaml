format: 1
task: gemm_scale_lse
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kd49388e:
    label: honest
    tier: field
    technique: tma
    rationale: One kernel does a three-term fp16 GEMM by TMA with the log-sum-exp and a last-block finish; torch
      only packs weights.
