"""Exact k-NN and the L2-SVM."""

from jtemb.classify.knn import knn_accuracies, nearest_neighbors
from jtemb.classify.svm import fit_svm

__all__ = ["fit_svm", "knn_accuracies", "nearest_neighbors"]
