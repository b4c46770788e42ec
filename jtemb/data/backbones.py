"""Finding a pretrained network's files, in a folder or on Hugging Face, and reading them."""

import hashlib
import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jtemb.core.backbones.backbone import FAMILIES, Backbone

_WEIGHTS, _CONFIG, _PREPARATION = "model.safetensors", "config.json", "preprocessor_config.json"
_RESNETS = {f"resnet{n}": (3, 4, deep, 3) for n, deep in ((34, 6), (50, 6), (101, 23))}
_RESNETS |= {"resnet18": (2, 2, 2, 2), "resnet152": (3, 8, 36, 3)}
_DTYPES: dict[str, Any] = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": jnp.bfloat16}
_STEPS = ("do_resize", "do_center_crop", "do_rescale", "do_normalize")
_SUPPORTED = "timm's ResNet-18, 34, 50, 101 and 152, and DINOv2 small, base and large"


class Checkpoint(NamedTuple):
    """`source` is the hub name or the folder's full path, and `revision` the hub's commit."""

    backbone: Backbone
    source: str
    revision: str | None
    sha256: str


def _from_hub(name: str, revision: str | None, file: str) -> Path:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        # A file that is here already needs no network.
        kept = try_to_load_from_cache(name, file, revision=revision)
        return Path(
            kept if isinstance(kept, str) else hf_hub_download(name, file, revision=revision)
        )
    except errors.HFValidationError as error:
        raise OSError(f"{name} is neither a folder nor a name such as owner/model.") from error
    # Each HTTP client that huggingface_hub has used fails in classes of its own.
    except Exception as error:
        raise OSError(
            f"Could not get {file} of {name} from Hugging Face ({type(error).__name__}). "
            "Check the name and the network, or give a folder that holds the model's files."
        ) from error


def _require(name: str, found: dict[str, Any], **supported: Any) -> None:
    for key, value in supported.items():
        if found.get(key, value) != value:
            raise ValueError(f"{name} has {key}={found[key]!r}, and jtemb runs only {value!r}.")


def _settings(
    name: str, config: dict[str, Any], preparation: Any
) -> tuple[dict[str, Any], set[str]]:
    """`Backbone`'s arguments, and its blocks. `preparation()` reads a file that only some have."""
    if depths := _RESNETS.get(str(config.get("architecture"))):
        own = config["pretrained_cfg"]
        crop = own["input_size"][1]
        _require(name, config, global_pool="avg", model_args={})
        _require(name, own, crop_mode="center", input_size=[3, crop, crop])
        sizes = {"crop": crop, "short_side": int(crop / own["crop_pct"])}
        resampling = {"bicubic": "cubic", "bilinear": "linear"}[own["interpolation"]]
        moments = {"mean": own["mean"], "deviation": own["std"]}
        blocks = {f"layer{at}.{n}" for at, depth in enumerate(depths, 1) for n in range(depth)}
        return {"family": "resnet", "resampling": resampling, **sizes, **moments}, blocks
    if config.get("model_type") == "dinov2":
        own = preparation()
        crop, heads = own["crop_size"]["height"], config["hidden_size"] // 64
        _require(name, config, use_swiglu_ffn=False, hidden_act="gelu", layer_norm_eps=1e-6)
        _require(name, config, num_attention_heads=heads, qkv_bias=True, num_channels=3)
        _require(name, own, **dict.fromkeys(_STEPS, True), rescale_factor=1 / 255, resample=3)
        _require(name, own, crop_size={"height": crop, "width": crop})
        sizes = {"crop": crop, "short_side": own["size"]["shortest_edge"]}
        moments = {"mean": own["image_mean"], "deviation": own["image_std"]}
        blocks = {f"encoder.layer.{n}" for n in range(config["num_hidden_layers"])}
        return {"family": "dinov2", **sizes, **moments}, blocks
    kind = config.get("architecture") or config.get("model_type")
    raise ValueError(f"{name} is a {kind!r} model. jtemb runs {_SUPPORTED}.")


def _check_blocks(name: str, weights: dict[str, Any], blocks: frozenset[str]) -> None:
    """The networks run the blocks that they find, so a missing one would go unnoticed."""
    found = {
        match[0] for key in weights if (match := re.match(r"(layer\d|encoder.layer)\.\d+", key))
    }
    lacking = {x for x in blocks if not {f"{x}.conv1.weight", f"{x}.norm1.weight"} & weights.keys()}
    if odd := lacking | (found - blocks):
        raise ValueError(f"The weights of {name} and its configuration differ in block {min(odd)}.")


@lru_cache(maxsize=2)
def _network(
    name: str, path: Path, changed: int, blocks: frozenset[str], family: str, side: int
) -> tuple[tuple[Any, Any, Any], str]:
    """The stem, blocks and top, and the file's hash. A new `changed` time reads it again."""
    from safetensors import SafetensorError, deserialize

    content = path.read_bytes()
    try:
        used = {
            key: np.frombuffer(x["data"], _DTYPES[x["dtype"]]).reshape(x["shape"]).astype("f")
            for key, x in deserialize(content)
            if x["shape"]
        }
    except (SafetensorError, KeyError) as error:
        raise ValueError(f"{path} is not a safetensors file of floats, or is damaged.") from error
    _check_blocks(name, used, blocks)
    try:
        return FAMILIES[family].arranged(used, side), hashlib.sha256(content).hexdigest()
    except (KeyError, ValueError) as error:
        raise ValueError(f"The weights of {name} do not fit its configuration.") from error


def read_checkpoint(name: str, revision: str | None = None) -> Checkpoint:
    """Only safetensors and JSON are read, so no code from the model is ever run."""
    try:
        import huggingface_hub  # noqa: F401
        import safetensors  # noqa: F401
    except ImportError as error:
        raise OSError("A pretrained network needs: pip install 'jtemb[pretrained]'") from error
    folder = Path(name).expanduser()
    local = revision is None and (folder.is_dir() or folder.is_absolute())

    def path(file: str) -> Path:
        if not local:
            return _from_hub(name, revision, file)
        if not (folder / file).is_file():
            raise FileNotFoundError(f"{folder} holds no {file}, which a pretrained network needs.")
        return folder / file

    def parsed(file: str) -> Any:
        return json.loads(path(file).read_bytes())

    try:
        settings, blocks = _settings(name, parsed(_CONFIG), lambda: parsed(_PREPARATION))
    except (KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise ValueError(f"Cannot read the configuration of {name}: {error!r}.") from error
    file = path(_WEIGHTS)
    form = (frozenset(blocks), settings["family"], settings["crop"])
    parts, sha256 = _network(name, file, file.stat().st_mtime_ns, *form)
    settings |= {key: np.float32(settings[key]) for key in ("mean", "deviation")}
    backbone = Backbone(*parts, **settings)
    if local:
        return Checkpoint(backbone, str(folder.resolve()), None, sha256)
    return Checkpoint(backbone, name, file.parent.name, sha256)
