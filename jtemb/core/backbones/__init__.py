"""The forward passes of pretrained networks, on weights under their checkpoints' own names."""
