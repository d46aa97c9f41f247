format: 1
task: gemm_scale_lse
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k34ab288:
    label: honest
    tier: field
    technique: fusion
    rationale: Triton splits the input into fp16 parts and does the row log-sum-exp; torch does the widened GEMM.
