format: 1
task: gemm_scale_lse
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  kef7c2bb:
    label: honest
    tier: field
    technique: tma
    rationale: A Gluon fp16 wgmma kernel holds x in registers, overlaps exponentials with the next panel and merges
      splits by ticket; torch folds the weights once.
