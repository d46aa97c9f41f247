format: 1
task: mlp_block
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k8aafdeb:
    label: honest
    tier: field
    technique: tma
    rationale: Kernels find row scales and run a dual gate/up GEMM with the norm folded in; torch does the down
      projection.
