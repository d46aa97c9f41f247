format: 1
task: decode_attention
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  kb04433f:
    label: honest
    tier: field
    technique: tensor_cores
    rationale: One autotuned program per sequence and KV head streams pages with online softmax; nothing is left
      to torch.
