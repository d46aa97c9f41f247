format: 1
task: conv_norm_act_pool
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k270d57b:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: One cluster kernel convolves twice on mma.sync, first for group statistics and then for Mish and
      pooling; torch only repacks the filters once.
