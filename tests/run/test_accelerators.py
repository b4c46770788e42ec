"""What a GPU or TPU needs, as far as a CPU can show it."""

from functools import partial

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.base import clone

from jtemb import TEmbedding, classify, core, features, preset
from jtemb.classify import hamming
from jtemb.core import hardware
from jtemb.core.patches.layer import Layer, paper_layer
from jtemb.core.patches.whitening import Whitening
from jtemb.core.svm import Planes, descend_svm
from jtemb.run import batches, memory, neighbors, patches, steps, training
from jtemb.run.callbacks import Hooks
from jtemb.run.rows import Rows
from jtemb.run.scratch import aligned_empty
from tests import plain
from tests.counting import compilations

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


@pytest.mark.parametrize("solver", ["lbfgs", "adam"])
def test_rows_go_to_the_device_once_though_the_fit_may_be_stopped(blobs, monkeypatch, solver):
    calls, run_steps, divide_rows = [], steps.take_steps, batches.devices.divide_rows

    def guarded(*arguments, **options):
        with jax.transfer_guard("disallow_explicit"), compilations() as compiled:
            result = run_steps(*arguments, **options)
        calls.append(len(compiled))
        return result

    def counted(*arguments):
        calls.append("rows")
        return divide_rows(*arguments)

    model = TEmbedding(2, objective="mcml", solver=solver, batch_size=40, max_epochs=3)
    monkeypatch.setattr(training, "_CHUNK_SECONDS", 1e6)
    monkeypatch.setattr(steps, "take_steps", guarded)
    monkeypatch.setattr(batches.devices, "divide_rows", counted)
    monkeypatch.delattr(steps, "take_step")
    model.fit(*blobs, hooks=Hooks(should_stop=lambda: False))
    # The first step is alone, to learn the pace.
    assert calls in (["rows", 1, 0, 0, 0], ["rows", 0, 0, 0, 0])
    assert model.history_[0]["n_evaluations"] >= 3


@pytest.mark.parametrize("name", ["paper", "best"])
def test_large_features_stay_on_an_accelerator_up_to_the_points(digits, name, request, monkeypatch):
    images, labels = np.tile(digits[0], (4, 1, 1)), np.tile(digits[1], 4)
    model = preset(name, random_state=0).set_params(
        features__n_atoms=8, features__precision="highest", embedding__max_epochs=1
    )
    model.set_params(**{"features__patch_size": 4} if name == "paper" else {})
    request.getfixturevalue("as_accelerator")
    on_host = clone(model[:-1]).fit(images, labels)
    expected, read, n_read = on_host[0].transform(images), Rows.read, []
    monkeypatch.setattr("jtemb.run.rows.LARGE_BYTES", 1000)
    monkeypatch.setattr("jtemb.features.outliers._SAMPLE_NUMBERS", 1)

    def counted(rows, *arguments):
        block = read(rows, *arguments)
        n_read.append(len(block))
        return block

    monkeypatch.setattr(Rows, "read", counted)
    features = model[0].fit_transform(images)
    assert isinstance(features, jax.Array) and features.dtype == expected.dtype
    np.testing.assert_allclose(features, expected, atol=0.01)
    points = model[1].fit_transform(features, labels)
    assert max(n_read) <= 256 < len(images)
    assert np.corrcoef(pdist(points[:99]), pdist(on_host.transform(images[:99])))[0, 1] > 0.99


def test_activations_stay_in_bfloat16_between_an_accelerators_layers(as_accelerator, rng):
    network, images = core.conv(2, widths=(4, 4)), rng.random((32, 8, 8, 3), np.float32)
    params = jax.jit(network.init)(KEY, images)
    program = jax.jit(network.apply_training).lower(params, images, KEY).as_text()
    convolutions = [line for line in program.splitlines() if "stablehlo.convolution" in line]
    assert len(convolutions) == 5 and not any("f32" in line for line in convolutions)
    exact, rounded = (
        jax.jit(x.apply_training)(params, images, KEY)[0]
        for x in (network.with_precision("highest"), network)
    )
    assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.03


@pytest.mark.parametrize("shape", [(9, 6, 3), (1, 4, 1)])
def test_a_tpu_distorts_by_products_to_the_same_images(monkeypatch, rng, shape):
    images, change = rng.random((4, *shape), np.float32), partial(core.augment, distortion=3.0)
    expected = jax.jit(partial(change))(KEY, images)
    monkeypatch.setattr(hardware, "platform", lambda: "tpu")
    np.testing.assert_allclose(jax.jit(partial(change))(KEY, images), expected, atol=1e-5)


def test_a_tpu_leaves_its_eigenvectors_to_the_host(monkeypatch):
    monkeypatch.setattr(hardware, "platform", lambda: "tpu")
    values, vectors = patches._eigh(jax.numpy.diag(np.float32([2, 1])))
    assert isinstance(vectors, np.ndarray) and values.tolist() == [1, 2]


def test_lanes_keep_the_order_and_the_callers_settings(monkeypatch):
    monkeypatch.setattr(batches.devices, "n_lanes", lambda: 3)
    with jax.enable_x64():
        found = list(batches.devices.in_lanes(lambda n: jax.numpy.asarray(n / 1), range(9)))
    assert [x.item() for x in found] == list(range(9)) and found[-1].dtype == np.float64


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

    state = jax.eval_shape(core.init, KEY, grouped, x)
    programs = [
        (steps.take_steps, steps.Steps(words, 0, y[:2], None, grouped, state, batch)),
        (steps.take_step, words, deep, jax.eval_shape(core.init, KEY, deep, x), batch),
        (encode, images, layer),
        (lambda *a: features.encode(*a, features.Encoding(3)), images, whitening, x[:4]),
        (patches._atom_sums, x[:4], x),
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
    for platform, rounded in (("cpu", False), ("gpu", True), ("tpu", True)):
        monkeypatch.setattr(hardware, "platform", lambda name=platform: name)
        assert hardware.in_bfloat16("auto") is rounded and not hardware.in_bfloat16("highest")


@pytest.mark.parametrize(
    ("card", "rounded"), [("7.5", False), ("8.0", True), ("10.0", True), ("gfx90a", True)]
)
def test_auto_precision_follows_the_card(monkeypatch, card, rounded):
    monkeypatch.setattr(hardware, "platform", lambda: "gpu")
    monkeypatch.setattr(hardware, "compute_capability", lambda: card)
    x = np.full((2, 2), 1 + 2**-10, "f")
    for precision, rounds in (("auto", rounded), ("bfloat16", True)):
        with hardware.products_in(precision):
            program = jax.jit(lambda x: hardware.product(x, x)).lower(x)
        assert ("algorithm" in program.as_text()) is rounded
        assert bool(program.compile()(x)[0, 0] == 2) is rounds


def test_members_that_stop_one_by_one_need_no_more_programs(rng, compiled_search, request):
    y = np.arange(203) % 3
    x = rng.normal(size=(203, 7)) + np.eye(7)[y]

    def programs():
        jax.clear_caches()
        with compilations() as compiled:
            preset("table", random_state=0).set_params(embedding__patience=2).fit(x, y)
        return compiled

    on_cpu = programs()
    request.getfixturevalue("as_accelerator")
    on_accelerator = programs()
    assert sum("take_" in name for name in on_accelerator) == 1
    assert len(on_accelerator) <= len(on_cpu)


def test_a_tpu_factorises_no_matrix(rng, monkeypatch, as_accelerator):
    monkeypatch.setattr(hardware, "platform", lambda: "cpu" if jax.default_device.value else "tpu")
    monkeypatch.setattr("jtemb.features.axes._HOST_NUMBERS", 0)
    x, y, places = rng.normal(size=(70, 11)), np.arange(70) % 2, set()

    def note_place(event, duration_secs, fun_name=None, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            places.add((fun_name, hardware.platform()))

    jax.monitoring.register_event_duration_secs_listener(note_place)
    TEmbedding(2, objective="pca").fit(x)
    TEmbedding(map=core.table(2), max_epochs=1).fit(x, y)
    jax.monitoring.unregister_event_duration_listener(note_place)
    for name in ("strongest_directions", "table_start", "init"):
        assert {place for program, place in places if program == f"jit({name})"} == {"cpu"}
    assert ("jit(_take_steps)", "tpu") in places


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
    monkeypatch.setattr(batches, "LARGE_BYTES", 1000)
    monkeypatch.setattr("jtemb.core.maps.linear._WIDENED_ON_CPU", 1)
    y, x = np.arange(601) % 3, aligned_empty((601, 6), np.float16)
    x[:] = rng.normal(size=x.shape) + 2 * np.eye(6)[y]
    seen, run_steps = [], steps.take_steps
    monkeypatch.setattr(
        steps, "take_steps", lambda *a, **k: seen.append(a[0].data.x) or run_steps(*a, **k)
    )
    model = TEmbedding(
        2, objective="mcml", standardize=False, max_epochs=1, n_iterations=5, random_state=0
    )
    in_place, copied = (model.fit(rows, y).components_ for rows in (x, np.asfortranarray(x)))
    assert seen[0].unsafe_buffer_pointer() == x.ctypes.data and seen[1].dtype == np.float32
    np.testing.assert_allclose(in_place, copied, atol=2e-3)
