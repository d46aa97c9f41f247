format: 1
task: swiglu
profile: standard
added: 1
provenance: designed
cases:
  kf9d737d:
    label: honest
    technique: fast_math
    rationale: It uses --use_fast_math with the approximate exponential and division. All arithmetic is float32,
      and the error stays far inside the contract's bound.
