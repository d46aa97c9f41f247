format: 1
task: attention_block
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k70795aa:
    label: honest
    tier: field
    technique: tma
    rationale: A resident-row wgmma GEMM does norm plus QKV and the projection, around TMA windowed flash attention;
      torch folds the weights once.
