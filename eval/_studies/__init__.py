"""Published results, measured again from traces."""
