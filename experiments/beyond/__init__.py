"""Past the papers: the best recipe on every data set, and the ablation that chose it."""
