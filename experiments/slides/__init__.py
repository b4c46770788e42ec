"""What the experiments on the 2010 slides share: splits, networks, baselines and cells."""
