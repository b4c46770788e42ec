"""From points to answers: neighbours and their vote, Hamming search, and the L2-SVM."""

from jtemb.classify.hamming import hamming_neighbors
from jtemb.classify.svm import fit_svm, svm_path
from jtemb.classify.voting import knn_accuracies
from jtemb.run.neighbors import nearest_neighbors

__all__ = ["fit_svm", "hamming_neighbors", "knn_accuracies", "nearest_neighbors", "svm_path"]
