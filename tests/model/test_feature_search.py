import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from jtemb.embedding.ridge import gram_of, leave_one_out_scores
from jtemb.flags import Choices
from jtemb.model.feature_search import dictionaries_to_try, soft_accuracy


def test_the_closed_form_equals_refitting(rng):
    x, targets = rng.normal(size=(12, 50)), np.eye(3)[np.arange(12) % 3]
    refitted = cross_val_predict(Ridge(0.03 * x.var(axis=0).sum()), x, targets, cv=LeaveOneOut())
    np.testing.assert_allclose(next(leave_one_out_scores(gram_of(x), targets)), refitted, atol=1e-8)


def test_a_second_layer_is_tried_for_any_number_of_images_unless_a_patch_flag_is_given():
    def kinds(shape, **fixed):
        return {
            type(trial).__name__[0]
            for trial in dictionaries_to_try(shape, (0, 1), Choices(**fixed))
        }

    many = (500, 32, 32, 3)
    assert kinds(many) == kinds((50, 32, 32, 3)) == {"P", "L"}
    assert kinds((50, 8, 8, 1), layers=2) == {"L"}
    assert kinds((500, 8, 8, 1)) == kinds(many, contrast=True) == {"P"}


def test_clearer_features_score_higher(rng):
    noise, labels = rng.normal(size=(30, 50)), np.arange(30) % 3
    scores = [
        soft_accuracy(gram_of(noise + signal * np.eye(50)[labels]), labels) for signal in (0, 2, 8)
    ]
    assert scores == sorted(scores) and scores[0] < 0.5 and scores[2] > 0.95
