"""Exact k-NN, Hamming search and the L2-SVM."""

from jtemb.classify.hamming import hamming_neighbors
from jtemb.classify.knn import knn_accuracies, nearest_neighbors
from jtemb.classify.svm import fit_svm

__all__ = ["fit_svm", "hamming_neighbors", "knn_accuracies", "nearest_neighbors"]
