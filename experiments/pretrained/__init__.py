"""Pretrained features, and the tools for trusting and mending a model, beside their peers."""
