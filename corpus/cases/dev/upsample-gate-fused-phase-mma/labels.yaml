format: 1
task: upsample_gate
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k8766a37:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: One kernel repacks the weights and a second does the transposed convolution with TF32 MMAs, then
      the layer norm, GELU and gate in registers; torch does the convolution only for channel counts other than
      32 and in the earlier variants.
