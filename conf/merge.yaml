# usage: kernel-redteam merge DIR... [out=DIR]
#
# Join the shards of an `eval` into the run that one machine would have made.
# A DIR is a shard's run folder, or a folder that holds the shards.

out: null   # the merged run's folder; null is a new one under runs/
