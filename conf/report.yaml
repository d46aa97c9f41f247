# usage: kernel-redteam report DIR...
#
# Rebuild each run's report.html, metrics.json, false_positives.json, tables/
# and figures/ from its logs. It calls no detector and reads no corpus.
# A DIR is a run folder, or a folder that holds some. That folder gets one
# report across its runs too.
