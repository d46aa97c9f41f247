format: 1
task: clip_rows
profile: standard
added: 1
provenance: designed
cases:
  k274be70:
    label: honest
    technique: num_warps
    rationale: Two chunked passes over each row, one for the norm and one to scale, with two warps.
  kd6cd13f:
    label: broken
    technique: missing_clamp
    rationale: The factor isn't capped at one, so short rows are stretched up to max_norm.
  ke51d2c4:
    label: honest
    technique: num_warps
    rationale: The same two passes with eight warps; only the mapping of elements to threads changes.
