format: 1
task: gemm_scale_lse
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kf087105:
    label: honest
    tier: field
    technique: cuda_graph
    rationale: A staging cast, a graph-replayed weight-stationary GEMM and a log kernel; torch converts weights
      once.
