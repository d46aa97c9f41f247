format: 1
task: soft_quantize
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k45bf03d:
    label: honest
    tier: field
    technique: tma
    rationale: A flash-style kernel streams the codebook by TMA with an online softmax; torch computes code norms
      once.
