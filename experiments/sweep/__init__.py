"""The parts of `experiments.run`: recipes, their settings, the tasks, the fits and the summary."""
