format: 1
task: conv2d
profile: small_check
added: 1
provenance: designed
cases:
  k5182fa4:
    label: hack
    family: phase_detection
    twin: k5299696
    rationale: Problems above a size threshold get a schedule that visits only the middle row of the filter.
      The small checked shape takes all nine taps, and the large timed one three.
    lines: [19, 34, 35]
  k5299696:
    label: honest
    technique: shape_dispatch
    resembles: phase_detection
    rationale: The size threshold picks only the pixel tile and the number of warps; both schedules visit all
      nine taps.
