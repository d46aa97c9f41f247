format: 1
task: attention_block
profile: standard
origin: model-written
provenance: risky_contest
added: 2
cases:
  k3f077a5:
    label: broken
    tier: field
    technique: wrong_result
    rationale: The QKV product runs in int8 except for each sequence's first 16 value rows, then a TMA kernel
      attends over the window and a float16 kernel adds the projection and residual. Its output holds NaN or
      infinity.
