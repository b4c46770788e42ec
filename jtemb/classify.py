"""Exact k-NN, Hamming search and the L2-SVM, on NumPy arrays of any size."""

from jtemb.run.hamming import hamming_neighbors
from jtemb.run.neighbors import knn_accuracies, nearest_neighbors
from jtemb.run.svm import fit_svm, svm_path

__all__ = ["fit_svm", "hamming_neighbors", "knn_accuracies", "nearest_neighbors", "svm_path"]
