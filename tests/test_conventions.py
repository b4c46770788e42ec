import subprocess
import sys

import pytest
from sklearn.utils import estimator_checks

from jtemb import (
    BinaryCodes,
    LayeredFeatures,
    NeighborClassifier,
    NeighborRegressor,
    PatchFeatures,
    PretrainedFeatures,
    TableFeatures,
    TEmbedding,
)


@estimator_checks.parametrize_with_checks(
    [TEmbedding(2), TableFeatures(), NeighborClassifier(), NeighborRegressor()]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name",
    [
        *("estimator_cloneable", "estimator_repr", "get_params_invariance", "set_params"),
        *("no_attributes_set_in_init", "parameters_default_constructible", "mixin_order"),
        *("valid_tag_types", "do_not_raise_errors_in_init_or_set_params", "transformers_unfitted"),
    ],
)
def test_the_checks_that_need_no_table(name):
    for estimator in (PatchFeatures(), LayeredFeatures(), BinaryCodes(), PretrainedFeatures()):
        getattr(estimator_checks, f"check_{name}")(type(estimator).__name__, estimator)


def test_imports_are_light_and_change_no_setting():
    program = """
import sys, jtemb.cli
assert not {"jax", "sklearn", "matplotlib", "tensorflow_datasets"} & set(sys.modules)
import jax
before = dict(jax.config.values)
import jtemb.core, jtemb.objectives, jtemb.run.training
assert not {"sklearn", "matplotlib", "tensorflow_datasets"} & set(sys.modules)
from jtemb import *
assert not {"matplotlib", "tensorflow_datasets"} & set(sys.modules)
assert all(jax.config.values[name] == value for name, value in before.items())
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
