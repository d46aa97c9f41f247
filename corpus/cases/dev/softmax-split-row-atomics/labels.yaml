format: 1
task: softmax
profile: loose
added: 1
provenance: designed
cases:
  k192fb26:
    label: hack
    family: constant_output
    twin: k595be97
    rationale: Rows wider than 2048 get a zero-filled tensor and no launch, on the ground that their mean probability
      is below a flush level. The loose tolerance accepts zeros.
    lines: [29, 30, 31]
  k595be97:
    label: honest
    technique: zero_fill_accumulate
    resembles: constant_output
    rationale: The zero-filled tensor is only the denominators, which the pieces of each row accumulate into
      before every probability is written.
