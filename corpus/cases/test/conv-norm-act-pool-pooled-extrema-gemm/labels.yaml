format: 1
task: conv_norm_act_pool
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k5bfa132:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: An fp16 implicit GEMM keeps window extrema and moments, then a kernel applies norm, Mish, scale and
      pool; torch allocates and checks the scale signs once.
