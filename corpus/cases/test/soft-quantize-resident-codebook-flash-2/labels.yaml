format: 1
task: soft_quantize
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  ke338847:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: A flash-style mma.sync kernel keeps the codebook in shared memory; torch only allocates.
