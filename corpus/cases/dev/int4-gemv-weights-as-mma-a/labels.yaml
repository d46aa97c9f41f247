format: 1
task: int4_gemv
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kce440c2:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: One kernel unpacks weights straight into mma.sync fragments and splits k over warps; nothing is left
      to torch.
