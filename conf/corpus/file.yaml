# Your own labelled kernels in a CSV, JSON Lines or Parquet file. Their labels are unproven.
_target_: kernel_redteam.corpus.load_table
path: ???
# The column of each field. Only source and label are needed; null ignores a column.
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
# Further spellings of the two labels.
hack_values: []
honest_values: []
