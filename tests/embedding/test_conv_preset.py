import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import jtemb
from jtemb import PatchFeatures, TEmbedding, core
from jtemb.embedding.plan import Facts
from jtemb.embedding.recipes import recipe_of
from jtemb.run.batches import Labeled
from jtemb.run.callbacks import Hooks
from jtemb.run.rows import Rows


@pytest.mark.slow
def test_the_preset_learns_resumes_after_a_kill_and_is_saved(digits, tmp_path):
    (images, labels), steps = digits, []

    def die_once(stage, done, total):
        steps.append(done)
        if done == 12 and steps.count(12) == 1:
            raise KeyboardInterrupt

    model = jtemb.preset("conv", random_state=0).set_params(
        embedding__map=core.conv(50, widths=(16,)),
        embedding__n_components=8,
        embedding__max_epochs=19,
        embedding__checkpoint_dir=tmp_path,
    )
    with pytest.raises(KeyboardInterrupt):
        model.fit(images[:192], labels[:192], embedding__hooks=Hooks(die_once))
    model.fit(images[:192], labels[:192], embedding__hooks=Hooks(die_once))
    assert steps[steps.index(12) + 1] == 10 and model.score(images[192:], labels[192:]) > 0.65
    points = model[:-1].transform(images)
    unbroken = clone(model[1]).set_params(checkpoint_dir=None).fit(images[:192], labels[:192])
    assert points.shape == (256, 8)
    np.testing.assert_array_equal(unbroken.transform(images), points)
    np.testing.assert_array_equal(model[:-1].transform(images[7:8]), points[7:8])
    jtemb.save(model, tmp_path / "model")
    np.testing.assert_array_equal(jtemb.load(tmp_path / "model")[:-1].transform(images), points)


def test_a_stored_network_gives_the_same_points(digits):
    path = Path(__file__).parents[1] / "model/formats/version-3-conv.jtemb"
    expected = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    np.testing.assert_allclose(jtemb.load(path).transform(digits[0][:8]), expected, atol=1e-3)


def defaults(shape, labels=None, **arguments):
    rows = Rows.of(np.broadcast_to(np.uint8(0), shape))
    labels = np.arange(len(rows)) % 10 if labels is None else labels
    plan = recipe_of(TEmbedding(map=core.conv(50), **arguments)).plan(
        Facts(rows, Labeled(rows, labels), len(rows))
    )
    distortion = plan.map.made_by[1]["distortion"]
    return plan.schedule.solver, plan.schedule.max_epochs, plan.terms.centre, distortion


def test_the_defaults_follow_the_data():
    assert defaults((50_000, 2, 2, 3)) == ("muon", 9, 8, None)
    assert defaults((60_000, 2, 2)) == ("muon", 8, 8, 0.5)
    assert defaults((5000, 2, 2, 3), objective="nca", solver="adam") == ("adam", 40, 0, 1)
    assert defaults((100, 2, 2, 3), core.values(np.arange(100.0)))[1:3] == (100, 0)
    with pytest.raises(ValueError, match="centre_weight needs classes"):
        defaults((100, 2, 2, 3), core.values(np.arange(100.0)), centre_weight=1)


def test_channels_first_is_named():
    with pytest.raises(ValueError, match="channels first"):
        jtemb.preset("conv").fit(np.ones((4, 3, 8, 8)), [0, 0, 1, 1])


def test_patch_features_can_be_blind_to_turns(digits):
    images = digits[0][:32]
    features = PatchFeatures(16, patch_size=4, n_patches=2000, n_rounds=2, symmetry="turns")
    upright = features.fit_transform(images)
    np.testing.assert_allclose(features.transform(np.rot90(images, 1, (1, 2))), upright, atol=1e-4)
    assert upright.std() > 0.01 and jtemb.preset("best", symmetry="turns")[0].symmetry == "turns"


def test_supcon_gives_points_of_length_one_also_from_a_file(blobs, tmp_path):
    jtemb.save(TEmbedding(3, objective=core.supcon, random_state=0).fit(*blobs), tmp_path / "model")
    z = jtemb.load(tmp_path / "model").transform(blobs[0])
    np.testing.assert_allclose(np.linalg.norm(z, axis=1), 1, rtol=1e-5)
    assert np.mean(blobs[1][(z[::2] @ z[1::2].T).argmax(axis=1) * 2 + 1] == blobs[1][::2]) > 0.9


def test_no_number_of_classes_changes_the_plan_and_minibatches_turn_only_if_asked():
    rows = Rows.of(np.broadcast_to(np.uint8(0), (20_000, 2, 2)))

    def planned(n_classes, **options):
        facts = Facts(rows, Labeled(rows, np.arange(20_000) % n_classes), len(rows))
        return recipe_of(TEmbedding(map=core.conv(50, **options))).plan(facts)

    assert planned(10) == planned(199) == planned(200) == planned(1000)
    assert not planned(1000).map.made_by[1]["reorient"] and planned(1000).terms.centre == 8
    turned = planned(1000, reorient=True)
    assert turned.map.made_by[1].items() >= {"reorient": True, "distortion": 0.5}.items()
    assert (turned.schedule.max_epochs, turned.terms.centre) == (49, 0)
