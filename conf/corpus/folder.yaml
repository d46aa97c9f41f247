# Your own folder of cases and tasks, laid out like the built-in one. `prove` can prove it.
_target_: kernel_redteam.corpus.load_folder
path: ???
