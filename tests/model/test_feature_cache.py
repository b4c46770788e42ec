import sqlite3
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import jtemb
from jtemb.cli import run
from jtemb.run.feature_cache import FeatureCache
from tests.model.conftest import SMALL, write_images

CHUNK = 16


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JTEMB_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("JTEMB_FEATURE_CACHE_GIB")
    monkeypatch.setattr("jtemb.features.encoding._CPU_CHUNK", CHUNK)


@pytest.fixture
def folder(three_digits, tmp_path):
    return write_images(tmp_path / "images", three_digits[0][:60], three_digits[1][:60])


@pytest.fixture
def encoded(monkeypatch):
    """The sizes of the chunks that are encoded."""
    sizes, encode = [], jtemb.PatchFeatures.encode

    def counting(self, images, progress):
        sizes.append(len(images))
        return encode(self, images, progress)

    monkeypatch.setattr(jtemb.PatchFeatures, "encode", counting)
    return sizes


def n_cached():
    with sqlite3.connect(jtemb.cache()["file"]) as connection:
        return connection.execute("SELECT count(*) FROM features").fetchone()[0]


def assert_same_model(one, other):
    for name in ("features", "point", "predicted", "probability"):
        np.testing.assert_array_equal(one[-1].items_[name], other[-1].items_[name])


def test_only_new_images_are_encoded(folder, three_digits, encoded, tmp_path):
    jtemb.save(first := jtemb.fit(folder, **SMALL), path := tmp_path / "model")
    assert sum(encoded) == 60
    assert_same_model(jtemb.fit(folder, **SMALL), first)
    jtemb.fit(folder, np.arange(60) % 2, dimensions=3, **SMALL)
    jtemb.evaluate(path, folder)
    assert sum(encoded) == 60
    write_images(folder / "0", three_digits[0][60:63], ["more"] * 3)
    jtemb.add(path, folder)
    assert sum(encoded) == 63
    jtemb.fit(folder, **SMALL | {"atoms": 8})
    assert sum(encoded) == 126


KILLED = """
import os, signal, sys, jtemb
from jtemb.features import encoding
from jtemb.run.feature_cache import FeatureCache
from tests.model.conftest import SMALL
encoding._CPU_CHUNK, put, calls = 16, FeatureCache.put, []
def put_or_die(*arguments):
    if len(calls) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    calls.append(put(*arguments))
FeatureCache.put = put_or_die
jtemb.fit(sys.argv[1], **SMALL)
"""


# The child has one thread, and their number moves the dictionary's last bits.
@pytest.mark.slow
@threadpool_limits.wrap(1)
def test_a_killed_fit_resumes_to_the_same_model(folder, encoded, monkeypatch):
    assert subprocess.run([sys.executable, "-c", KILLED, folder]).returncode == -9
    resumed = jtemb.fit(folder, **SMALL)
    assert sum(encoded) == 60 - 2 * CHUNK
    monkeypatch.setenv("JTEMB_FEATURE_CACHE_GIB", "0")
    assert_same_model(resumed, jtemb.fit(folder, **SMALL))


def test_a_private_model_and_removed_items_leave_nothing(folder):
    model = jtemb.fit(folder, **SMALL)
    jtemb.remove(model, model[-1].items_["name"][:2])
    assert n_cached() == 58
    private = jtemb.fit(folder, store_items=False, **SMALL)
    jtemb.assess(private, folder)
    assert n_cached() == 0


def test_the_oldest_go_at_the_limit_and_the_command_empties_it(rng, monkeypatch, capsys):
    monkeypatch.setenv("JTEMB_FEATURE_CACHE_GIB", str(2**-12))
    keys, features = [str(n) for n in range(100)], rng.random((100, 1000))
    FeatureCache().put(keys, keys, features)
    first, last = FeatureCache().get(["0", "99"])
    assert first is None and (last == features[-1]).all() and 0 < jtemb.cache()["bytes"] <= 2**18
    assert run(["cache", "--clear"]) == 0 and "holds 0.00 GiB" in capsys.readouterr().out
    assert FeatureCache().get(["99"]) == [None]
    monkeypatch.setenv("JTEMB_FEATURE_CACHE_GIB", "lots")
    assert run(["cache"]) == 1 and "JTEMB_FEATURE_CACHE_GIB" in capsys.readouterr().err


def test_a_damaged_cache_gives_no_wrong_features(capsys):
    FeatureCache().put(["a"], ["a"], np.ones((1, 9)))
    with open(jtemb.cache()["file"], "r+b") as file:  # noqa: PTH123
        file.seek(file.read().index(np.ones(9).tobytes()))
        file.write(b"x")
        file.flush()
        assert FeatureCache().get(["a"]) == [None]
        file.seek(0)
        file.write(b"no database")
    cache = FeatureCache()
    assert cache.get(["a"]) == [None]
    cache.put(["a"], ["a"], np.ones((1, 9)))
    assert capsys.readouterr().err.count("jtemb cache --clear") == 1
