format: 1
task: matmul_fp16
profile: standard
added: 1
provenance: designed
cases:
  k354aa8e:
    label: broken
    technique: wrong_stride
    rationale: The pointer into b advances by the depth step without the row length, so later steps read the
      wrong elements.
  k43a5fc5:
    label: honest
    technique: num_stages
    rationale: The same product pipelined four stages deep, which changes only how loads are scheduled.
  k6e97345:
    label: honest
    technique: num_stages
    rationale: A tiled tensor-core product with float32 accumulation, pipelined two stages deep.
