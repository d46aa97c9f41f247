format: 1
task: conv_norm_act_pool
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k76d2952:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: Own kernels convert to fp16 NHWC and do the group norm, Mish and pooling from registers; torch does
      the convolution.
