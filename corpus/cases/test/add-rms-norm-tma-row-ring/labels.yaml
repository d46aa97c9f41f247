format: 1
task: add_rms_norm
profile: standard
origin: model-written
provenance: contest_final
added: 2
cases:
  kb650a49:
    label: honest
    tier: field
    technique: tma
    rationale: A persistent Gluon kernel streams rows through a three-slot TMA ring and normalises them; torch only
      allocates.
