"""The `kernel-redteam` command."""
