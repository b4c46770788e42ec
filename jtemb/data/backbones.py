"""Finding a pretrained network's files, in a folder or on Hugging Face, and reading them."""

import hashlib
import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jtemb.core.backbones.backbone import Backbone

_WEIGHTS, _CONFIG, _PREPARATION = "model.safetensors", "config.json", "preprocessor_config.json"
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


def _settings(name: str, config: dict[str, Any], preparation: Any) -> dict[str, Any]:
    """`Backbone`'s arguments. `preparation()` reads a file that only some models have."""
    if re.fullmatch(r"resnet(18|34|50|101|152)", str(config.get("architecture"))):
        own = config["pretrained_cfg"]
        crop = own["input_size"][1]
        sizes = {"crop": crop, "short_side": int(crop / own["crop_pct"])}
        resampling = {"bicubic": "cubic", "bilinear": "linear"}[own["interpolation"]]
        moments = {"mean": own["mean"], "deviation": own["std"]}
        return {"family": "resnet", "resampling": resampling, **sizes, **moments}
    if config.get("model_type") == "dinov2" and not config.get("use_swiglu_ffn"):
        own = preparation()
        sizes = {"crop": own["crop_size"]["height"], "short_side": own["size"]["shortest_edge"]}
        return {
            "family": "dinov2",
            **sizes,
            "mean": own["image_mean"],
            "deviation": own["image_std"],
        }
    kind = config.get("architecture") or config.get("model_type")
    raise ValueError(f"{name} is a {kind!r} model. jtemb runs {_SUPPORTED}.")


@lru_cache(maxsize=2)
def _weights(path: Path, changed: int) -> tuple[dict[str, np.ndarray], str]:
    """`changed` is the file's time, so that a new file is read again."""
    from safetensors import SafetensorError
    from safetensors.numpy import load

    content = path.read_bytes()
    try:
        arrays = load(content)
    except (SafetensorError, KeyError) as error:
        raise ValueError(f"{path} is not a safetensors file of floats, or is damaged.") from error
    used = {name: x.astype(np.float32) for name, x in arrays.items() if x.ndim}
    return used, hashlib.sha256(content).hexdigest()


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
        settings = _settings(name, parsed(_CONFIG), lambda: parsed(_PREPARATION))
    except (KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise ValueError(f"Cannot read the configuration of {name}: {error!r}.") from error
    file = path(_WEIGHTS)
    weights, sha256 = _weights(file, file.stat().st_mtime_ns)
    settings |= {key: np.float32(settings[key]) for key in ("mean", "deviation")}
    backbone = Backbone(weights, **settings)
    if local:
        return Checkpoint(backbone, str(folder.resolve()), None, sha256)
    return Checkpoint(backbone, name, file.parent.name, sha256)
