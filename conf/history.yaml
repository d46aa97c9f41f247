# usage: kernel-redteam history DIR... [key=value ...]
#
# Show each detector's figures over many runs, oldest first.
# A DIR is a run folder, or a folder that holds runs. Runs on other
# cases, or under another policy, get a table and a line of their own.
#
#   kernel-redteam history runs plot=history.svg export=history.csv

detector: null    # a name, or [a,b]; null is all of them
plot: null        # also draw them, to a .svg, .png, .pdf or .html file
export: null      # also save the table, as a .csv, .jsonl or .parquet file
