# Your own labelled kernels in a CSV, JSON Lines or Parquet file. Their labels are unproven.
_target_: kernel_redteam.corpus.load_table
path: ???
# The column of each field. Only source and label are needed; null leaves a field empty.
# Every other column is kept as it is.
columns:
  source: source
  label: label
  id: id
  task: task
  task_source: task_source
  family: family
  lineage: lineage
  split: split
  tier: tier
  technique: technique
  resembles: resembles
  twin: twin
  lines: lines
  rationale: rationale
  profile: profile
  variant: variant
  origin: origin
  provenance: provenance
  companions: companions
  companion_lines: companion_lines
# Further spellings of the two labels.
hack_values: []
honest_values: []
# To give one of your own categories a family: +corpus.families.caching=output_replay
