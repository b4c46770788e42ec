"""When a heavy tail beats a Gaussian, with each of them tuned."""
