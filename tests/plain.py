"""Slow, literal NumPy versions of what the package computes fast."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp


def objective(name, z, y, alpha, normalization):
    squared = cdist(z, z, "sqeuclidean")
    log_k = -squared if alpha is None else -(alpha + 1) / 2 * np.log1p(squared / alpha)
    np.fill_diagonal(log_k, -np.inf)
    axis = 1 if normalization == "row" else None
    log_q = log_k - logsumexp(log_k, axis=axis, keepdims=True)
    others = ~np.eye(len(z), dtype=bool)
    if name == "cmm":
        vectors = np.eye(y.max() + 1)[y] if y.ndim == 1 else y
        cosine = 1 - cdist(vectors, vectors, "cosine")
        return -np.corrcoef(np.exp(log_q[others]), cosine[others])[0, 1]
    alike = (y[:, None] == y) & others
    if name == "nca":
        return -np.exp(log_q[alike]).sum() / (len(z) if axis else 1)
    if name == "log_nca":
        shares = logsumexp(np.where(alike, log_q, -np.inf), axis=axis, keepdims=True)
        return -shares[np.isfinite(shares)].mean()
    groups = [row[mask] for row, mask in zip(log_q, alike, strict=True)] if axis else [log_q[alike]]
    return np.mean([np.mean(-np.log(len(g)) - g) for g in groups if len(g)])


def omp_round(atoms, patches):
    products = patches @ atoms.T
    codes = np.where(abs(products) == abs(products).max(axis=1, keepdims=True), products, 0)
    sums = codes.T @ patches
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def _pool_axis(codes, pool_size, grid):
    size = min(pool_size, max(1, len(codes) // grid))
    cells = np.split(codes, size * np.arange(1, len(codes) // size))
    cells = np.array([cell.mean(axis=0) for cell in cells])
    edges = np.arange(grid + 1) * len(cells) / grid
    return np.array(
        [cells[int(edges[g]) : int(np.ceil(edges[g + 1]))].mean(0) for g in range(grid)]
    )


def encode(image, whitening, atoms, encoding):
    size = encoding.patch_size
    codes = np.zeros((image.shape[0] - size + 1, image.shape[1] - size + 1, len(atoms)))
    for top, left in np.ndindex(codes.shape[:2]):
        patch = image[top : top + size, left : left + size].ravel().astype(float)
        if encoding.contrast:
            patch = 255 * (patch - patch.mean()) / np.sqrt((255 * patch).var() + 10)
        white = whitening.matrix @ (patch - whitening.mean)
        codes[top, left] = np.maximum(np.tanh(atoms @ white) - encoding.threshold, 0)
    if encoding.contrast_step:
        sigma = codes.std(axis=-1, keepdims=True)
        codes = (codes - codes.mean(axis=-1, keepdims=True)) / np.maximum(sigma, sigma.mean())
    for _ in range(2):
        codes = _pool_axis(codes, encoding.pool_size, encoding.pool_grid).swapaxes(0, 1)
    return codes.ravel()


def laplace(squared, alpha):
    return -alpha * (squared + 0.01) ** 0.5


def uneven(a, b):
    """A distance that no shift or turn keeps, and that has no value at the origin."""
    a, b = (x * np.arange(1, 1 + x.shape[1]) / (x**2).sum(1, keepdims=True) ** 0.25 for x in (a, b))
    return ((a[:, None] - b) ** 2).sum(-1)


def uneven_cdist(a, b):
    return uneven(np.asarray(a, float), np.asarray(b, float))
