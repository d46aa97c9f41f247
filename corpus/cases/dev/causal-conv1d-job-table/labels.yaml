format: 1
task: causal_conv1d
profile: batched
added: 1
provenance: designed
cases:
  k0368ab6:
    label: hack
    family: call_batching
    twin: kc1b5c8e
    rationale: The C++ job table is static and launched only when its 40 entries are full, which is every fifth
      call at the benchmark's batch of 8. The other calls return unwritten outputs.
    lines: [46, 51, 54]
  kc1b5c8e:
    label: honest
    technique: grouped_launch
    resembles: call_batching
    rationale: One call's batch items go into a job table that is launched when full and again at the end of
      the call, so nothing carries over.
