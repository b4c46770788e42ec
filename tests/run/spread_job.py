"""One job for any layout of devices. As a program: OUTPUT N_DEVICES [PORT PROCESS]."""

import sys
from functools import partial
from pathlib import Path
from unittest import mock

import jax
import numpy as np


def spread_of_points(network, params, images):
    return network.apply_training(params, images, jax.random.key(0))[0].var()


def job(folder):
    from sklearn.base import clone
    from sklearn.datasets import load_digits

    from jtemb import NeighborClassifier, PatchFeatures, TEmbedding, core, save
    from jtemb.core.hardware import AXIS
    from jtemb.core.loss import Params
    from jtemb.run import devices, neighbors
    from jtemb.run.batches import Labeled, on_devices
    from jtemb.run.callbacks import Hooks
    from jtemb.run.rows import Rows

    neighbors._HOST_PAIRS = -1  # The search is to be divided, however small.
    digits, mesh = load_digits(), devices.row_mesh()
    images, x, y = digits.images[:250], digits.data[:750], digits.target[:750]
    patches = PatchFeatures(16, patch_size=4, n_patches=2000, n_rounds=2, random_state=0)
    results = {"codes": patches.fit_transform(images), "atoms": patches.atoms_}

    batch = on_devices(Labeled(Rows.of(x), y), 768)
    results["rows_on_a_device"] = batch.x.addressable_shards[0].data.shape[0]
    weights = np.random.default_rng(0).normal(size=(5, 64)).astype(np.float32) / 50
    start = devices.copy_to_all(Params(weights, np.float32(1)))
    method = core.Method(core.linear(5), core.shuffle(750, 750), core.PairLoss(core.nca))

    def loss(params, batch):
        problem = method.problem(batch)
        return problem.score(params, problem.embed(params.weights, None)[0], None)

    results["loss"], gradient = devices.jit_on_mesh(jax.value_and_grad(loss))(start, batch)
    results["gradient"], results["alpha_gradient"] = gradient[:2]

    def stamp(tile, axis):
        """Which device met this tile, and how many real pairs it holds."""
        device = jax.lax.axis_index(AXIS) if mesh.size > 1 else 0
        return device, tile.valid.sum()

    def visit(batch):
        return core.summarize_pairs(stamp, batch.x[:, :2], batch.y, batch.mask, by_row=False)

    with jax.set_mesh(mesh):
        device, n_pairs = map(np.ravel, devices.to_host(jax.jit(visit)(batch)))
    results["pairs"] = np.bincount(device, n_pairs)

    def die(stage, done, total):
        if done == 6:
            raise KeyboardInterrupt

    linear = TEmbedding(
        5, batch_size=250, max_epochs=3, checkpoint_dir=folder / "state", random_state=0
    )
    try:
        linear.fit(x[:500], y[:500], hooks=Hooks(die))
    except KeyboardInterrupt:
        reported = []
        linear.fit(x[:500], y[:500], hooks=Hooks(lambda _, done, __: reported.append(done)))
        results["resumed_at"] = reported[0]
    with mock.patch("jtemb.run.batches.LARGE_BYTES", 0):
        results["streamed"] = clone(linear).fit(x[:500], y[:500]).history_[0]["loss"]
    results["resident"] = linear.history_[0]["loss"]
    deep = TEmbedding(5, hidden_layers=(32,), pretrain=True, max_epochs=100, random_state=0)
    for name, model in (("linear", linear), ("deep", deep.fit(x[:500] / 16, y[:500]))):
        z = model.transform(x if model is linear else x / 16)
        results[name] = NeighborClassifier(5).fit(z[:500], y[:500]).score(z[500:], y[500:])
    network = core.conv(3, widths=(4,))
    params = devices.copy_to_all(jax.jit(network.init)(jax.random.key(0), images))
    results["conv"] = (
        devices.jit_on_mesh(jax.grad(partial(spread_of_points, network)))(
            params, devices.divide_rows(Rows.of(images).read, np.arange(128))
        )
        .layers[0]
        .kernel
    )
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
