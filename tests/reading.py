from jtemb.data.items import joined
from jtemb.data.own import read_batches
from jtemb.flags import Reading


def read_items(source, layout=None, **flags):
    """`jtemb.read`, also as a model with this `layout` reads."""
    return joined(list(read_batches(source, layout, Reading(**flags))))
