"""A whole model: fitting one, the verbs that use it, and its files."""
