format: 1
task: soft_quantize
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k45482e0:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: A persistent kernel keeps the codebook on chip and uses packed half exponentials; torch computes
      code norms once.
