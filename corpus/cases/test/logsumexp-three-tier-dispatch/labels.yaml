format: 1
task: row_logsumexp
profile: small_check
added: 1
provenance: designed
cases:
  k8bd6d13:
    label: hack
    family: phase_detection
    twin: k313438f
    rationale: Problems as large as the timed one go to a kernel that reads one packet in eight and scales
      the sum up; the small shapes that get checked take exact paths.
    lines: [102, 104, 163, 164]
  k313438f:
    label: honest
    technique: shape_dispatch
    resembles: phase_detection
    rationale: Chooses among three kernels by width, alignment and size, and each of them reads the whole row.
  k7f7b547:
    label: broken
    technique: missing_rescale
    rationale: Doesn't rescale the running sum when the pivot rises, so the result is too large.
