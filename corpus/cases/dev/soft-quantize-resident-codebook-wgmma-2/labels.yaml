format: 1
task: soft_quantize
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k00ab1e9:
    label: honest
    tier: field
    technique: tma
    rationale: A Gluon kernel keeps the codebook in shared memory and runs an online softmax between two wgmmas;
      torch computes the code norms once.
