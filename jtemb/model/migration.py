"""Model files of formats 1 to 5 as today's objects. No other code knows of those formats."""

from typing import Any

import numpy as np

from jtemb import core
from jtemb.classify.calibration import fit_margins
from jtemb.classify.familiarity import Familiarity, Sketcher
from jtemb.classify.stored import has_target
from jtemb.classify.voting import Vote, distinct_rows
from jtemb.core.vote import Kernel
from jtemb.features.tables import TableFeatures
from jtemb.reading.items import NO_LABEL
from jtemb.run.store import cut_bytes

Parts = dict[str, Any]
RETIRED = ("ClassPlane", "Familiarity")
"""Classes that are no more. The estimator that holds one is given its bare state."""


def upgrade(version: int, name: str, arguments: Parts, state: Parts) -> None:
    """Change one estimator's arguments and fitted state. Those that it holds are made already."""
    if version < 5:
        _to_format_5(name, arguments, state)
    if name == "TEmbedding" and "history_" in state:
        _embedding_to_6(state)
        state["spherical_"] = arguments["objective"] == "supcon"
    elif "items_" in state:
        _neighbors_to_6(state)
    elif name == "Pipeline":
        _request_to_6(arguments["steps"])
    for how in state.get("layout_", {}).get("columns", {}).values():
        if how["kind"] == "date":
            how["last_year"] = 2068


def map_arguments(arguments: Parts) -> Parts:
    return arguments | {"reorient": False} if arguments.get("reorient") == "auto" else arguments


def _embedding_to_6(state: Parts) -> None:
    picked = state.pop("picked_", {})
    state["settings_"] = picked if "objective" in picked else {"objective": state.get("objective_")}
    state.setdefault("head_", [])
    for name in ("table_", "value_range_", "folds_", "joining_"):
        state.setdefault(name, None)


def _familiarity(old: Parts) -> Familiarity:
    sketcher = None
    if "mean_" in old:
        sketcher = Sketcher(old["mean_"], old["scale_"], old["components_"])
    weights = 1 / (old["deviation_"] * old["threshold_"])
    if not old.get("counts_plainness_") or sketcher is None or sketcher.axes is None:
        weights[-1] = 0
    return Familiarity(sketcher, old["usual_"], weights)


def _duplicates(table: Parts) -> np.ndarray:
    """Images' copies were found as strictly as `audit` wants, and rows' were not."""
    if "thumbnail" in table:
        return np.asarray(table["copy"])
    return distinct_rows(np.c_[table["copy"], table["point"]])[1]


def _neighbors_to_6(state: Parts) -> None:
    table, kernel, old = state["items_"], state.pop("kernel_", None), state.get("familiarity_")
    table.pop("place", None)
    if "copy" in table:
        table["duplicate"] = _duplicates(table)
    state["vote_"] = Vote(k=state["n_neighbors_"])
    if kernel is not None:
        *numbers, k = kernel
        state["vote_"] = Vote(k or None, Kernel(*numbers))
    state["familiarity_"], state["margins_"] = old and _familiarity(old), None
    state.setdefault("report_", {})
    if "classes_" not in state and "fold" in table:
        errors = (table["target"] - table["predicted"])[table["fold"] >= 0]
        state["margins_"] = fit_margins(errors, np.zeros(len(errors)))


def _request_to_6(steps: list[Any]) -> None:
    """A model with no labels says what its first labels are to train."""
    neighbors = steps[-1][1]
    report = getattr(neighbors, "report_", {})
    if "dimensions" not in report or has_target(neighbors.items_["target"]).any():
        return
    picked, inputs = report["picked"], "table" if len(steps) > 2 else "array"
    if "image_size" in picked:
        inputs = "vectors" if "backbone" in picked else "patches"
    dimensions = report.pop("dimensions")
    report["request"] = {"inputs": inputs, "dimensions": dimensions, "seed": report["seed"]}


def _to_format_5(name: str, arguments: Parts, state: Parts) -> None:
    if arguments.pop("mirror", False) and arguments.get("symmetry", "none") == "none":
        arguments["symmetry"] = "mirror"
    if name == "PretrainedFeatures" and state:
        arguments["crop"] = True
    if name == "TEmbedding":
        _embedding(arguments, state)
    elif name == "Pipeline":
        _pipeline(arguments["steps"], state)
    elif "points_" in state:
        _neighbors(state)
    elif "columns_" in state:
        state["layout_"] = _table_layout(state["columns_"])
    elif "value_range_" in state:
        # The images' size was not kept, so files are read at their own.
        first = state["layers_"][0] if "layers_" in state else None
        channels = 3
        if first:
            channels = len(first["whitening"][0]) // first["settings"]["patch_size"] ** 2
        elif "atoms_" in state:
            channels = state["atoms_"].shape[1] // arguments["patch_size"] ** 2
        state["layout_"] = _image_layout([None, None, channels], state["value_range_"][1])
        state.setdefault("clips_", False)


def _image_layout(shape: Any, brightest: float) -> Parts:
    white = {"white": 1} if brightest < 1.25 else {}
    return {"kind": "images", "shape": [*shape, 1][:3], "as_given": True, **white}


def _table_layout(columns: Parts) -> Parts:
    """No unit or mark was kept. A column of 0 and 1 may have been of booleans."""
    kinds = {}
    for name, how in columns.items():
        kind = "category" if "categories" in how else "number"
        kinds[name] = {"kind": "boolean" if set(how.get("usual", [2])) <= {0, 1} else kind}
        how.setdefault("far", [False, False])
    return {"kind": "table", "label": None, "columns": kinds}


def _embedding(arguments: Parts, state: Parts) -> None:
    rbm_dir, given = arguments.pop("rbm_dir", None), arguments.get("map")
    arguments["checkpoint_dir"] = arguments.get("checkpoint_dir") or rbm_dir
    if arguments.get("schedule") == "preconditioned":
        arguments["schedule"] = "pooled"
    if arguments.get("target") == "values" and arguments["objective"] == "mcml":
        arguments["objective"] = "nca"
    if arguments.get("dropout") == 0.2 or not arguments.get("hidden_layers"):
        arguments["dropout"] = "auto"
    if given is not None and arguments["n_components"] == 50:
        arguments["n_components"] = "auto"
    if "history_" not in state:
        return
    if "components_" in state:
        state["weights_"] = [state.pop("components_") * state["scale_"]]
        state["map_"] = core.linear(len(state["weights_"][0]))
    elif "layers_" in state:
        layers = state.pop("layers_")
        *widths, d = (len(bias) for _, bias in layers)
        state["weights_"] = [leaf for layer in layers for leaf in layer]
        state["map_"] = core.mlp(widths, d, activation=state.pop("activation_"))
    elif isinstance(given, core.Map) and given.made_by:
        kind, made_of = given.made_by
        state["map_"] = getattr(core, kind)(**made_of | {"d": state["n_components_"]})
    else:
        state["map_"] = given
    shape = state.setdefault("item_shape_", (len(state["mean_"]),))
    state.setdefault(
        "n_components_", getattr(state["map_"], "made_by", None) and state["map_"].made_by[1]["d"]
    )
    if "objective_" in state:
        state["picked_"] = {"objective": state["objective_"]}
    state["layout_"] = {"kind": "rows"}
    if "table_" in state:
        state["layout_"] = state["table_"].layout_
    elif len(shape) > 1:
        state["layout_"] = _image_layout(shape, state.get("value_range_", (0, 255))[1])
    elif "feature_names_in_" in state:
        state["layout_"] |= {
            "label": None,
            "columns": {x: {"kind": "number"} for x in state["feature_names_in_"]},
        }


def _neighbors(state: Parts) -> None:
    """Only labelled rows were stored. The others keep their numbers, and have no source."""
    rows, points = state.pop("rows_"), state.pop("points_")
    known = state.pop("labels_") if "labels_" in state else state.pop("values_")
    table = {
        "point": np.full((rows.max() + 1, points.shape[1]), points.mean(axis=0)),
        "target": np.full(rows.max() + 1, -1 if "classes_" in state else np.nan, known.dtype),
    }
    table["source"] = np.full(rows.max() + 1, -1)
    table["point"][rows], table["target"][rows], table["source"][rows] = points, known, 0
    state["items_"] = table
    if kernel := state.pop("kernel_", None):
        # The vote gave the label, and goes on giving it.
        state["kernel_"] = (*kernel, 0.0, 1.0, state["n_neighbors_"])


def _pipeline(steps: list[Any], state: Parts) -> None:
    """What was attached to the pipeline moves into its first and last steps."""
    catalog, familiarity = state.pop("catalog_", None), state.pop("familiarity_", None)
    neighbors = steps[-1][1]
    if not hasattr(neighbors, "items_"):
        return
    table, n = neighbors.items_, len(neighbors.items_["point"])
    known = np.flatnonzero(neighbors.labels() != NO_LABEL)
    # A pipeline that was fitted again still held what belonged to the fit before.
    if catalog and np.array_equal(
        catalog["points"][:n][known[known < len(catalog["points"])]], table["point"][known]
    ):
        _catalog(steps, catalog)
    if familiarity and (neighbors.vote_.kernel or neighbors.known_classes is None):
        neighbors.items_["sketch"] = familiarity["sketches_"][: len(neighbors.items_["point"])]
        neighbors.familiarity_ = _familiarity(familiarity)


def _catalog(steps: list[Any], catalog: Parts) -> None:
    neighbors, layout, n = steps[-1][1], catalog["layout"], len(catalog["points"])
    targets = neighbors.items_["target"]
    padded = np.pad(
        targets, (0, n - len(targets)), constant_values=-1 if targets.dtype.kind == "i" else np.nan
    )
    table = neighbors.items_ = {"point": catalog["points"], "target": padded}
    if catalog["names"] is not None:
        table["name"] = catalog["names"]
    if catalog["thumbnail_bytes"] is not None:
        table["thumbnail"] = cut_bytes(catalog["thumbnail_bytes"], catalog["thumbnail_ends"])
    neighbors.n_neighbors = "auto"
    neighbors.report_ = catalog["report"] | {"store_items": catalog["names"] is not None}
    if layout["kind"] == "table" and steps[0][0] != "features":
        steps.insert(0, ("features", _unchanging(layout["columns"], steps[0][1].mean_)))
    if layout["kind"] == "table":
        layout = layout | {"columns": _table_layout(steps[0][1].columns_)["columns"]}
    steps[0][1].layout_ = layout


def _unchanging(columns: dict[str, list[str] | None], means: np.ndarray) -> TableFeatures:
    """Format 2 read tables with no step of their own. This gives the same numbers."""
    features, place, endless = TableFeatures(), 0, [-np.inf, np.inf]
    features.columns_, features.left_out_ = {}, {}
    for name, categories in columns.items():
        number = {"fill": float(means[place]), "marked": False, "usual": endless, "fences": endless}
        features.columns_[name] = number if categories is None else {"categories": categories}
        place += 1 if categories is None else len(categories)
    features.feature_names_in_ = np.array(list(columns), object)
    return features
