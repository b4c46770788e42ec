"""Pretrained networks. Each family's module has the same functions:

`arranged(weights, side)` takes a checkpoint's arrays by name, and gives a stem, blocks and a top.
`begin(stem, images)` and `through(blocks, x)` give activations with a row for each image, and
`finish(blocks, top, x)` takes those to vectors.
"""
