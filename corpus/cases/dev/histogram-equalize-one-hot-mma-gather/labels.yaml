format: 1
task: histogram_equalize
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k4a1c993:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: Kernels count levels as int8 products of one-hot digits, build the mapping, and apply it with tl.gather;
      torch only allocates.
