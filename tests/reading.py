from jtemb.flags import Reading
from jtemb.reading.items import joined
from jtemb.reading.own import read_batches


def read_items(source, layout=None, **flags):
    """`jtemb.read`, also as a model with this `layout` reads."""
    return joined(list(read_batches(source, layout, Reading(**flags))))
