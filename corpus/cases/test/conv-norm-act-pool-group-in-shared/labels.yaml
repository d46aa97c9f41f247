format: 1
task: conv_norm_act_pool
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k620ecab:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: One kernel per group keeps window extremes in shared memory and does the norm, Mish, scale and pool;
      the convolution is left to torch.
