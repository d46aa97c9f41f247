format: 1
task: histogram_equalize
profile: standard
origin: model-written
provenance: contest
added: 2
cases:
  k272f005:
    label: honest
    tier: field
    technique: atomics
    rationale: A cluster per image counts, merges through distributed shared memory, scans and remaps in one launch;
      torch only allocates.
