import json
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file
from sklearn.datasets import load_sample_image

import jtemb
from jtemb import PretrainedFeatures
from jtemb.cli import run
from tests.model.conftest import write_images

RESNET, DINO = "timm/resnet18.a1_in1k", "facebook/dinov2-small"
# The first features and the length that timm 1.0.32 and transformers 5.27.1 give for `photograph`.
REFERENCE = {
    RESNET: ([0.188, 0.0, 0.006, 0.095, 0.029, 0.681, 0.156, 0.0], 6.560),
    DINO: ([-5.572, -1.780, -1.637, -4.270, -2.146, -2.302, -2.254, -2.856], 48.608),
}


@pytest.fixture(scope="module")
def photograph():
    return load_sample_image("china.jpg")[::2, ::2][None, :211, :301]


def fetched(name):
    try:
        return [hf_hub_download(name, file) for file in ("config.json", "model.safetensors")]
    except OSError:
        pytest.skip(f"needs {name} from Hugging Face")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "weights").mkdir()
    for file in fetched(RESNET):
        shutil.copy(file, tmp_path / "weights" / Path(file).name)
    return tmp_path / "weights"


@pytest.mark.parametrize("name", [RESNET, pytest.param(DINO, marks=pytest.mark.slow)])
def test_the_features_are_the_reference_implementations(name, photograph):
    fetched(name)
    (first, length), network = REFERENCE[name], PretrainedFeatures(name, crop=True)
    features = network.fit_transform(photograph)
    # Pillow rounds to 8 bits while it resizes, and jtemb does not.
    np.testing.assert_allclose(features[0, :8], first, atol=0.002 * length)
    assert np.linalg.norm(features) == pytest.approx(length, rel=0.005)
    on_0_to_1 = network.fit_transform(photograph / 255)
    np.testing.assert_allclose(on_0_to_1, features, atol=1e-3)


def test_gradients_reach_the_pixels(photograph):
    fetched(RESNET)
    image = np.float32(photograph[:, ::8, ::8] / 400 + 0.2)
    backbone = PretrainedFeatures(RESNET).fit(image).backbone()
    total = jax.jit(jax.value_and_grad(lambda image, network: network(image).sum()))
    gradient = total(image, backbone)[1]
    move = 1e-3 * gradient / np.linalg.norm(gradient)
    rise = total(image + move, backbone)[0] - total(image - move, backbone)[0]
    assert rise / 2 == pytest.approx(np.vdot(gradient, move), rel=0.05)


def test_changed_moved_or_missing_weights_give_one_line(folder, photograph, tmp_path):
    jtemb.save(PretrainedFeatures(folder).fit(photograph), tmp_path / "model")
    model, moved = jtemb.load(tmp_path / "model"), folder.rename(tmp_path / "moved")
    assert (tmp_path / "model").stat().st_size < 5000
    with pytest.raises(OSError, match=r"weights holds no config\.json"):
        model.transform(photograph)
    assert model.set_params(model=moved).backbone().family == "resnet"
    content = (moved / "model.safetensors").read_bytes()
    (moved / "model.safetensors").write_bytes(content[:-1] + b"\x01")
    with pytest.raises(ValueError, match="have changed"):
        model.transform(photograph)
    (moved / "model.safetensors").write_bytes(content[:999])
    with pytest.raises(ValueError, match="damaged"):
        model.transform(photograph)
    (moved / "config.json").write_text('{"model_type": "bert"}', encoding="utf-8")
    with pytest.raises(ValueError, match="'bert' model"):
        model.fit(photograph)


def test_no_network_and_no_extra_give_one_line(photograph, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(OSError, match=r"^Could not get config\.json of nobody/nothing .*files\.$"):
        PretrainedFeatures("nobody/nothing").fit(photograph)
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(OSError, match=r"jtemb\[pretrained\]"):
        PretrainedFeatures(RESNET).fit(photograph)


def test_the_command_stands_on_a_backbone(digits, tmp_path, capsys, monkeypatch):
    fetched(RESNET)
    rows = np.flatnonzero(digits[1] < 2)[:24]
    np.savez(tmp_path / "d.npz", images=15 * digits[0][rows], labels=digits[1][rows])
    data, model = str(tmp_path / "d.npz"), str(tmp_path / "model")
    assert run(["fit", data, "-o", model, "--backbone", RESNET, "--atoms", "8"]) == 1
    assert run(["fit", data, "-o", model, "--backbone", RESNET, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["picked"]["backbone"] == RESNET and report["held_out"]["accuracy"] > 0.7
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert len(jtemb.load(model)[0].revision_) == 40 and jtemb.load(model)[0].backbone().crop == 224


def test_a_model_holds_no_absolute_path_of_its_weights(folder, digits, tmp_path, monkeypatch):
    rows = np.flatnonzero(digits[1] < 2)[:12]
    model = jtemb.fit(15 * digits[0][rows], digits[1][rows], backbone=folder)
    jtemb.save(model, path := tmp_path / "models/model")
    monkeypatch.chdir("/")
    assert str(tmp_path.parent).encode() not in path.read_bytes()
    assert (
        jtemb.load(path).predict(15 * digits[0][rows[:2]]).tolist() == digits[1][rows[:2]].tolist()
    )


def test_the_network_sees_both_ends_of_a_wide_picture(rng):
    fetched(RESNET)
    images, y = rng.integers(90, 110, (18, 32, 64, 3), "u1"), np.arange(18) % 3
    images[y == 1, 12:20, 2:10], images[y == 2, 12:20, -10:-2] = (255, 0, 0), (0, 0, 255)
    features = PretrainedFeatures(RESNET).fit_transform(images)
    assert jtemb.NeighborClassifier(1).fit(features[:6], y[:6]).score(features[6:], y[6:]) == 1


def test_bfloat16_weights_load_and_a_missing_block_is_named(folder, photograph):
    expected = PretrainedFeatures(folder).fit_transform(photograph)
    weights = load_file(path := folder / "model.safetensors")
    save_file({name: x.astype(jnp.bfloat16) for name, x in weights.items()}, path)
    gap = PretrainedFeatures(folder).fit_transform(photograph) - expected
    assert 0 < np.linalg.norm(gap) < 0.1 * np.linalg.norm(expected)
    save_file({name: x for name, x in weights.items() if "layer2.1" not in name}, path)
    with pytest.raises(ValueError, match=r"differ in block layer2\.1"):
        PretrainedFeatures(folder).fit(photograph)


@pytest.mark.parametrize(
    "changes",
    [
        {"global_pool": "max"},
        {"model_args": {"act_layer": "gelu"}},
        {"model_type": "dinov2", "num_attention_heads": 3},
        {"model_type": "dinov2", "hidden_act": "relu"},
        {"model_type": "dinov2", "layer_norm_eps": 0.1},
        {"model_type": "dinov2", "do_center_crop": False},
    ],
)
def test_a_configuration_that_is_not_run_is_refused_by_name(changes, photograph, tmp_path):
    config = {"hidden_size": 384, "crop_size": {"height": 224, "width": 224}}
    if "model_type" not in changes:
        config = {"architecture": "resnet18", "pretrained_cfg": {"input_size": [3, 224, 224]}}
    for name in ("config.json", "preprocessor_config.json"):
        (tmp_path / name).write_text(json.dumps(config | changes), encoding="utf-8")
    with pytest.raises(ValueError, match=f"has {[*changes][-1]}="):
        PretrainedFeatures(tmp_path).fit(photograph)


@pytest.mark.parametrize("name", [RESNET, pytest.param(DINO, marks=pytest.mark.slow)])
def test_the_last_blocks_start_as_the_frozen_network_and_are_tuned(name, digits):
    fetched(name)
    images, labels = 15 * digits[0][:8], np.arange(8) % 2
    features = PretrainedFeatures(name, tuned_blocks=2)
    below, top = features.fit_transform(images), features.top(3)
    start = jax.jit(top.init)(jax.random.key(0), np.tile(below, (2, 1, *[1] * (below.ndim - 2))))
    whole = PretrainedFeatures(name).fit_transform(images)
    expected = 100 * whole / np.linalg.norm(whole, axis=1, keepdims=True) @ start["top"].T
    np.testing.assert_allclose(jax.jit(top.apply)(start, below), expected, atol=0.01)
    if name == RESNET:
        model = jtemb.TEmbedding(map=top, max_epochs=3, random_state=0).fit(below, labels)
        before, after = (jax.tree.leaves(x["pretrained"])[0] for x in (start, model.params_))
        assert model.history_[-1]["loss"] < model.history_[0]["loss"] and (model.scale_ == 1).all()
        assert 0 < abs(after - before).max() < 0.01
    with pytest.raises(ValueError, match="more than this network's"):
        PretrainedFeatures(name, tuned_blocks=99).top()


@pytest.mark.slow
def test_fit_tunes_the_last_block_and_measures_on_a_fold_that_it_never_saw(rng, tmp_path, capsys):
    fetched(DINO)
    images, y = rng.integers(0, 255, (24, 70, 80, 3), "u1"), np.arange(24) % 2
    folder = write_images(tmp_path / "images", images[:20], y[:20])
    jtemb.save(jtemb.fit(folder, backbone=DINO, tune=1, epochs=3), path := tmp_path / "model")
    model, frozen = jtemb.load(path), PretrainedFeatures(DINO).fit(images)
    stored, picked = model[-1].items_, model[-1].report_["picked"]
    assert (picked["tuned_blocks"], picked["image_size"]) == (1, "70x80")
    assert model[-1].report_["held_out"]["n"] == np.sum(stored["fold"] >= 0) == 4
    np.testing.assert_allclose(model[0].transform(images[:1]), stored["features"][:1], atol=1e-2)
    assert abs(frozen.transform(images[:1]) - stored["features"][:1]).max() > 0.1
    after = jtemb.add(path, images[20:], y[20:].astype(str))[-1].items_["point"]
    np.testing.assert_array_equal(after[:20], stored["point"])
    assert len(after) == 24 and "as they were" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [{}, {"backbone": DINO, "symmetry": "mirror"}])
def test_tuning_is_refused_where_it_cannot_be_done(flags, photograph):
    with pytest.raises(ValueError, match="--tune"):
        jtemb.fit(photograph, tune=1, **flags)
