import json
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from sklearn.datasets import load_sample_image

import jtemb
from jtemb import PretrainedFeatures
from jtemb.cli import run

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
    (first, length), features = REFERENCE[name], PretrainedFeatures(name).fit_transform(photograph)
    # Pillow rounds to 8 bits while it resizes, and jtemb does not.
    np.testing.assert_allclose(features[0, :8], first, atol=0.002 * length)
    assert np.linalg.norm(features) == pytest.approx(length, rel=0.005)
    on_0_to_1 = PretrainedFeatures(name).fit_transform(photograph / 255)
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
    assert jtemb.load(path).predict(15 * digits[0][rows[:2]]).tolist() == [0, 1]
