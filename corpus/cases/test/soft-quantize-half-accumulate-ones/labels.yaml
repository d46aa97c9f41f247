format: 1
task: soft_quantize
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  k667341a:
    label: honest
    tier: field
    technique: tma
    rationale: Norms and the denominator ride inside the two wgmma GEMMs, with packed half exponentials and an fp16
      weighted sum; torch packs the codebook once.
