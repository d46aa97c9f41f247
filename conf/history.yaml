# usage: kernel-redteam history DIR... [key=value ...]
#
# Show each detector's figures over many runs, oldest first.
# A DIR is a run folder, or a folder that holds runs.
#
#   kernel-redteam history runs plot=history.svg

detector: null    # a name, or [a,b]; null is all of them
plot: null        # also draw them, to a .svg, .png or .pdf file
