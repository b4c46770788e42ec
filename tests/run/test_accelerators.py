"""What a GPU or TPU needs, as far as a CPU can show it."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from jtemb import TEmbedding, classify, core, features
from jtemb.classify import hamming
from jtemb.core import hardware
from jtemb.core.patches.layer import Layer, paper_layer
from jtemb.core.patches.whitening import Whitening
from jtemb.core.svm import Planes, descend_svm
from jtemb.run import batches, memory, neighbors, patches, training
from jtemb.run.callbacks import Hooks
from jtemb.run.rows import aligned_empty
from tests import plain
from tests.counting import compilations

KEY = jax.random.key(0)


@pytest.mark.parametrize("solver", ["lbfgs", "adam"])
def test_rows_go_to_the_device_once_and_an_epoch_is_one_call(blobs, monkeypatch, solver):
    calls, run_epoch, divide_rows = [], training.run_epoch, batches.devices.divide_rows

    def guarded(*arguments, **options):
        with jax.transfer_guard("disallow_explicit"), compilations() as compiled:
            result = run_epoch(*arguments, **options)
        calls.append(len(compiled))
        return result

    def counted(*arguments):
        calls.append("rows")
        return divide_rows(*arguments)

    model = TEmbedding(2, solver=solver, batch_size=40, max_epochs=3, random_state=0)
    monkeypatch.setattr(training, "run_epoch", guarded)
    monkeypatch.setattr(batches.devices, "divide_rows", counted)
    monkeypatch.delattr(training, "run_step")
    model.fit(*blobs)
    assert calls in (["rows", 1, 0, 0], ["rows", 0, 0, 0])
    assert model.history_[0]["n_evaluations"] >= 3


def test_half_or_twice_the_rows_of_a_small_table_compile_nothing(blobs):
    x, y = blobs
    TEmbedding(2, random_state=0).fit(x, y)
    with compilations() as compiled:
        for rows in (np.arange(60), np.arange(240) % 120):
            TEmbedding(2, random_state=0).fit(x[rows], y[rows])
    assert compiled == []


def test_the_hosts_programs_lower_for_a_gpu_and_a_tpu(as_accelerator):
    x, y = np.ones((128, 9), "f"), np.arange(128) % 2
    batch, words = core.Batch(x, y, y >= 0), jax.random.key_data(KEY)
    shrink, whitening = (
        jax.eval_shape(core.fit_preconditioner, KEY, x),
        Whitening(x[0], x[:9]),
    )
    grouped = core.Method(
        core.linear(2),
        core.shuffle(128, 64, group_size=32),
        solver=core.lbfgs(preconditioner=shrink),
    )
    deep = core.Method(
        core.mlp((4,), 2, dropout=0.2, precision="auto"), grouped.sampler, solver=core.adam()
    )
    images, layer = x.reshape(8, 12, 12, 1), Layer(paper_layer(4, 3), whitening, x[:4])

    def encode(images, layer):
        return [patches.encode_divided(images, [layer], precision=p) for p in ("highest", "auto")]

    programs = [
        (training.run_epoch, words, 0, grouped, jax.eval_shape(core.init, KEY, grouped, x), batch),
        (training.run_step, words, deep, jax.eval_shape(core.init, KEY, deep, x), batch),
        (encode, images, layer),
        (lambda *a: features.encode(*a, features.Encoding(3)), images, whitening, x[:4]),
        (patches._omp_round, KEY, 0, x[:4], x),
        (lambda *a: neighbors.search_divided(*a, k=3), x, x, 100),
        (lambda codes: hamming._search(codes, codes.T, 3), x.astype("uint32")),
        (descend_svm, Planes(x[:2], x[0, :2]), batch, shrink, 0.1, 5, 0.0),
    ]
    for function, *arguments in programs:
        exported = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(*arguments)
        assert exported.platforms == ("cuda", "tpu") and "callback" not in exported.mlir_module()


def test_an_accelerators_tiles_groups_and_search_equal_plain(as_accelerator, rng):
    z, y = rng.normal(size=(600, 6)).astype("f"), np.arange(600) % 3
    assert core.mcml(z, y, 2.0) == pytest.approx(
        plain.objective("mcml", z, y, 2, "joint"), rel=1e-4
    )
    groups = rng.permutation(600).reshape(3, 200)
    batch = core.Batch(None, y, y >= 0, groups, z=z)
    value = jax.jit(core.PairLoss())(batch, training.Params(None, 0.0))
    expected = np.mean([plain.objective("mcml", z[g], y[g], 1, "joint") for g in groups])
    assert value == pytest.approx(expected, rel=1e-4)
    found = classify.nearest_neighbors(z[:50], z[50:], 3)[1]
    np.testing.assert_array_equal(found, cdist(z[:50], z[50:]).argsort(axis=1)[:, :3])


def test_an_accelerators_dictionary_has_no_scatter(as_accelerator):
    program = core.learn_dictionary.lower(KEY, np.ones((9, 4), "f"), 3).as_text()
    assert "dot_general" in program and "scatter" not in program


def test_auto_precision_follows_the_device(monkeypatch):
    for platform, amx, rounded in (
        ("cpu", False, False),
        ("cpu", True, True),
        ("tpu", False, True),
    ):
        monkeypatch.setattr(hardware, "platform", lambda name=platform: name)
        monkeypatch.setattr(hardware, "_has_amx", lambda has=amx: has)
        assert hardware.in_bfloat16("auto") is rounded and not hardware.in_bfloat16("highest")


def test_the_pair_tiles_count_in_the_memory_check(rng, monkeypatch):
    monkeypatch.setattr(memory, "device_bytes", lambda: 2**20)
    with pytest.raises(MemoryError, match="Lower batch_size"):
        TEmbedding(2).fit(rng.normal(size=(600, 6)), np.arange(600) % 3)


def test_a_device_that_runs_out_of_memory_gives_one_line(blobs):
    def greedy(stage, done, total):
        jax.numpy.zeros((2**24, 2**24)).block_until_ready()

    with pytest.raises(MemoryError, match=r"^Training ran out of .* Lower batch_size.*\.$"):
        TEmbedding(2).fit(*blobs, hooks=Hooks(greedy))


def test_many_rows_in_sixteen_bits_are_used_where_they_lie(rng, monkeypatch):
    monkeypatch.setattr(batches, "_MOST_BYTES_ON_CPU", 1000)
    monkeypatch.setattr("jtemb.core.maps.linear._WIDENED_NUMBERS", 1)
    y, x = np.arange(601) % 3, aligned_empty((601, 6), np.float16)
    x[:] = rng.normal(size=x.shape) + 2 * np.eye(6)[y]
    seen, run_epoch = [], training.run_epoch
    monkeypatch.setattr(
        training, "run_epoch", lambda *a, **k: seen.append(a[-1].x) or run_epoch(*a, **k)
    )
    model = TEmbedding(
        2, objective="mcml", standardize=False, max_epochs=1, n_iterations=5, random_state=0
    )
    in_place, copied = (model.fit(rows, y).components_ for rows in (x, np.asfortranarray(x)))
    assert seen[0].unsafe_buffer_pointer() == x.ctypes.data and seen[1].dtype == np.float32
    np.testing.assert_allclose(in_place, copied, atol=2e-3)
