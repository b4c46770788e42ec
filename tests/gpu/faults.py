"""Faults that are put into jtemb on purpose, to show that the check finds them."""

from typing import NamedTuple
from unittest import mock


class Planted(NamedTuple):
    """With `name` replaced by `stand_in`, the job must fail on the card with these `words`."""

    card: str
    job: str
    name: str
    stand_in: object
    words: str

    def in_place(self):
        return mock.patch(self.name, self.stand_in)


PLANTED = {
    "bfloat16-on-any-gpu": Planted(
        "T4", "make-demo", "jtemb.core.hardware._is_old_gpu", lambda: False, "does not compile"
    ),
    "blocks-across-devices": Planted(
        "8xH100", "preset-best", "jtemb.core.maps.linear.n_dividing_devices", lambda: 1, "gathers"
    ),
}
