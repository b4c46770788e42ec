"""The parts of `make gpu-check` that need no CUDA compiler."""

import numpy as np
import pytest

from tests.gpu.cards import CARDS
from tests.gpu.compiling import largest_exchange
from tests.gpu.rehearsal import rehearsal


@pytest.mark.slow
def test_made_up_results_lead_to_the_programs_of_a_real_run(digits):
    import jax

    import jtemb

    def programs(most_products):
        jax.clear_caches()
        model = jtemb.preset("paper", random_state=0)
        model.set_params(features__n_atoms=16, features__patch_size=4, embedding__max_epochs=2)
        with rehearsal(CARDS["T4"], most_products) as found:
            accuracy = model.fit(*digits).score(*digits)
        jax.clear_caches()
        return accuracy, sorted(f"{x.name} {x.shapes}" for x in found.values())

    (real_accuracy, real), (accuracy, made_up) = programs(np.inf), programs(1e5)
    assert real == made_up and len(real) > 10
    assert accuracy < 0.9 < real_accuracy


def test_the_largest_exchange_is_read_from_a_program():
    text = """
    %a = (f16[4,8]{1,0}, f16[32,8]{1,0}) all-gather-start(%x), dimensions={0}
    %b = f32[] all-reduce(%y)
    %c = f32[999,999]{1,0} dot(%x, %y)
    """
    assert largest_exchange(text) == 2 * 32 * 8 and largest_exchange("") == 0
