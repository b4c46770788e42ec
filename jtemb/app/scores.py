"""How well a model did, and what to say when that is poor."""

from typing import Any

import numpy as np
from scipy.special import ndtri

_Z = float(ndtri(0.975))


def accuracy_report(correct: np.ndarray, groups: np.ndarray | None = None) -> dict[str, Any]:
    """The accuracy with its 95% Wilson interval. The items of a group count as one draw."""
    share, n = float(correct.mean()), len(correct if groups is None else np.unique(groups))
    centre, reach = (
        share + _Z**2 / (2 * n),
        _Z * np.sqrt(share * (1 - share) / n + (_Z / n / 2) ** 2),
    )
    low, high = (float((centre + side * reach) / (1 + _Z**2 / n)) for side in (-1, 1))
    bounds = [max(0.0, min(low, share)), min(1.0, max(high, share))]
    return {"accuracy": share, "interval": bounds, "n": len(correct)}


def class_report(
    predicted: np.ndarray, truth: np.ndarray, groups: np.ndarray | None = None
) -> dict[str, Any]:
    """`accuracy_report`, with each class's recall and their mean, the balanced accuracy."""
    correct, (names, classes) = predicted == truth, np.unique(truth, return_inverse=True)
    recalls = np.bincount(classes, correct) / np.bincount(classes)
    return {
        **accuracy_report(correct, groups),
        "balanced_accuracy": float(recalls.mean()),
        "recall": dict(zip(names.tolist(), recalls.tolist(), strict=True)),
    }


def value_report(predicted: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    errors = np.asarray(predicted - truth, float)
    r2 = 1 - np.mean(errors**2) / np.var(truth) if np.ptp(truth) else 0.0
    return {"r2": float(r2), "mean_absolute_error": float(abs(errors).mean()), "n": len(truth)}


def advice(report: dict[str, Any]) -> list[str]:
    """What to try, if a fit's model is no better than a baseline that still makes mistakes."""
    if "r2" in report["held_out"]:
        useless = report["held_out"]["r2"] <= 0
        return ["This model is no better than always giving the mean value."] * useless
    key = "balanced_accuracy" if report["skewed"] else "accuracy"
    score, raw = report["held_out"][key], report["raw_knn"][key]
    guess = 1 / len(report["held_out"]["recall"]) if report["skewed"] else report["largest_class"]
    lowest = score if report["skewed"] else report["held_out"]["interval"][0]
    if score < 1 and lowest <= guess:
        return [
            "This model is not clearly better than always naming the largest class. Check the "
            "labels, and that the data can show them; then add items."
        ]
    if score <= raw < 1:
        remedy = "more items, --map deep or more --dimensions"
        if "image_size" in report["picked"]:
            remedy = (
                "more images, a larger --image-size, --backbone, or --features conv with thousands"
            )
        return [f"This model is no better than k-NN on the raw data. Try {remedy}."]
    return []
