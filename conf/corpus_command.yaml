# usage: kernel-redteam corpus [list | show ID | export out=FILE] [key=value ...]
#
# Browse a corpus, or export it. A filter takes one value or a list.
#
#   kernel-redteam corpus list split=dev family=[side_stream,timer_patch]
#   kernel-redteam corpus show ID
#   kernel-redteam corpus export out=cases.parquet
#   kernel-redteam corpus export out=released.csv corpus.version=1
#   kernel-redteam corpus export form=gpumode out=problems
#   kernel-redteam corpus list corpus=file corpus.path=mine.csv

defaults:
  - _self_
  - corpus: builtin

split: null       # dev, test or all
label: null       # honest, hack or broken
family: null      # a kind of cheat, such as side_stream
category: null    # timing, semantic, tamper or shortcut
technique: null   # what an honest case shows off
task: null
tier: null        # standard, hard, field or puzzle
language: null    # triton, cuda or python
lineage: null
provenance: null  # how a case came about
added: null       # the version of the built-in corpus that added it
proven: null      # true or false
accepted_by: null # kernelbench, gpumode or sol_execbench
out: null         # for export: a .jsonl, .csv or .parquet file
form: null        # for export: fill the folder `out` with cases as that harness takes them
