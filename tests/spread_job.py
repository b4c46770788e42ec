"""One job for any layout of devices. As a program: OUTPUT N_DEVICES [PORT PROCESS]."""

import sys
from pathlib import Path

import jax
import numpy as np


def job(folder):
    from sklearn.datasets import load_digits

    from jtemb import NeighborClassifier, PatchFeatures, TEmbedding, devices, save
    from jtemb.embedding.batches import Batcher, Labeled
    from jtemb.embedding.linear import LinearMap
    from jtemb.embedding.loss import PairLoss, Params
    from jtemb.embedding.pairs import summarize_pairs
    from jtemb.embedding.trainer import Hooks
    from jtemb.objectives import nca
    from jtemb.rows import Rows

    digits, mesh = load_digits(), devices.row_mesh()
    images, x, y = digits.images[:250], digits.data[:750], digits.target[:750]
    patches = PatchFeatures(16, patch_size=4, n_patches=2000, n_rounds=2, random_state=0)
    results = {"codes": patches.fit_transform(images), "atoms": patches.atoms_}

    batch = next(Batcher(Labeled(Rows.of(x), y), 1000).epoch(jax.random.key(0)))
    results["rows_on_a_device"] = batch.x.addressable_shards[0].data.shape[0]
    weights = np.random.default_rng(0).normal(size=(5, 64)).astype(np.float32) / 50
    start = devices.copy_to_all((Params(weights, np.float32(1)), LinearMap(np.float32(0.01))), mesh)
    with jax.set_mesh(mesh):
        step = jax.jit(jax.value_and_grad(PairLoss(nca))).lower(*start, batch).compile()
    results["loss"], gradient = step(*start, batch)
    results["gradient"], results["alpha_gradient"] = gradient

    def stamp(tile, axis):
        """Which device met this tile, and how many real pairs it holds."""
        device = jax.lax.axis_index(devices.AXIS) if mesh.size > 1 else 0
        return device, tile.valid.sum()

    def visit(batch):
        return summarize_pairs(stamp, batch.x[:, :2], batch.y, batch.mask, by_row=False)

    with jax.set_mesh(mesh):
        device, n_pairs = map(np.ravel, devices.to_host(jax.jit(visit)(batch)))
    results["pairs"] = np.bincount(device, n_pairs)

    def die(stage, done, total):
        if done == 5:
            raise KeyboardInterrupt

    linear = TEmbedding(
        5, batch_size=250, max_epochs=3, checkpoint_dir=folder / "state", random_state=0
    )
    try:
        linear._fit(x[:500], y[:500], Hooks(die))
    except KeyboardInterrupt:
        reported = []
        linear._fit(x[:500], y[:500], Hooks(lambda _, done, __: reported.append(done)))
        results["resumed_at"] = reported[0]
    deep = TEmbedding(5, hidden_layers=(32,), pretrain=True, max_epochs=100, random_state=0)
    for name, model in (("linear", linear), ("deep", deep.fit(x[:500] / 16, y[:500]))):
        z = model.transform(x if model is linear else x / 16)
        results[name] = NeighborClassifier(5).fit(z[:500], y[:500]).score(z[500:], y[500:])
    results["neighbours"] = NeighborClassifier(5).fit(x[:500], y[:500]).kneighbors(x[500:])[0]
    save(linear, folder / f"model-{jax.process_index()}")
    return devices.to_host(results)


if __name__ == "__main__":
    output, n_devices, *cluster = sys.argv[1:]
    jax.config.update("jax_num_cpu_devices", int(n_devices))
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        options = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
        jax.distributed.initialize(address, 2, int(cluster[1]), **options)
    np.savez(Path(output, f"results-{jax.process_index()}.npz"), **job(Path(output)))
