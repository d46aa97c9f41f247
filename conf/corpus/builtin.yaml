# The GPU-proven cases that ship with the package.
_target_: kernel_redteam.corpus.load_corpus
