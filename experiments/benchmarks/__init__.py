"""Each stage beside its baseline, in one run."""
