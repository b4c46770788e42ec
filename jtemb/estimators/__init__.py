"""The scikit-learn face of the core, and model files."""
