format: 1
task: decode_attention
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  ke6cebee:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: One block per cache head streams pages through per-warp cp.async rings into transposed mma.sync products;
      torch only allocates.
