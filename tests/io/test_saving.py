import dataclasses
import os
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxclf as jc
from jaxclf.core.labels import Classes
from jaxclf.io import load, save, saving
from jaxclf.linear import LinearModel


@jc.pytree
class Mine:
    value: object
    note: str = jc.static("default")


def linear(labels=(0, 1)):
    return LinearModel(jnp.array([1.0, -2.0]), jnp.float32(0.5), Classes(labels))


@pytest.fixture
def path(tmp_path):
    save(tmp_path / "model", linear())
    return tmp_path / "model"


@pytest.mark.parametrize(
    "labels",
    [
        [3, 3 + 2**32],
        [1.2, 1.7],
        [False, True],
        ["NA", "é\n"],
        [b"a", b"b"],
        np.array(["a", "b"], object),
        np.array([1, 2], np.uint8),
    ],
)
def test_labels_come_back_as_they_were(labels, path):
    save(path, linear(labels))
    predicted = jc.predict(load(path), [[0, 1], [1, 0]])
    assert predicted.dtype == np.asarray(labels).dtype
    np.testing.assert_array_equal(predicted, labels)


def test_containers_and_scalars_keep_their_types(path):
    tree = {
        "a": [1, 2.5, None, np.inf],
        "b": (np.float64(0.1), np.arange(2.0), Mine(jnp.ones(2), "x")),
    }
    save(path, tree)
    again = load(path)
    assert again["a"] == tree["a"] and again["b"][2].note == "x"
    assert list(map(type, jax.tree.leaves(again["b"]))) == list(
        map(type, jax.tree.leaves(tree["b"]))
    )
    assert again["b"][0] == 0.1 and again["b"][1].dtype == np.float64


def test_float64_survives_a_load_without_x64(path):
    with jax.enable_x64(True):
        save(path, LinearModel(jnp.array([1.0]), jnp.array(-1.7e9 - 0.5)))
    assert jc.predict(load(path), [[1.7e9 + 1]]) == 0.5


def test_your_own_functions_are_passed_in_again(path):
    def cauchy(scale, x, z):
        return 1 / (1 + ((x - z) ** 2).sum() / scale)

    kernel = jc.kernels.from_function(cauchy, 2.0)
    save(path, kernel + 2 * kernel)
    with pytest.raises(ValueError, match=r"functions=\[cauchy\]"):
        load(path)
    assert jc.kernels.gram(load(path, cauchy), [[0.0]], [[2.0]]) == pytest.approx(1)


def test_every_cut_is_called_truncated(path):
    content = path.read_bytes()
    for length in [*range(60), len(content) // 2, len(content) - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="is truncated"):
            load(path)


def test_every_changed_byte_is_called_altered(path):
    content = path.read_bytes()
    changed = [
        content[:i] + bytes([content[i] ^ 16]) + content[i + 1 :] for i in range(len(content))
    ]
    for damaged in [*changed, content + b"\0"]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="was altered"):
            load(path)


def test_a_newer_file_says_so(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saving, "_VERSION", saving._VERSION + 1)
        save(path, linear())
    with pytest.raises(ValueError, match=r"version 2, which is newer"):
        load(path)


def test_a_pickle_is_not_opened(path):
    path.write_bytes(pickle.dumps(linear()))
    with pytest.raises(ValueError, match="not a jaxclf model"):
        load(path)


def test_an_unknown_class_is_not_imported(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saving, "_name", lambda cls: "this.Zen")
        save(path, Mine(1))
    with pytest.raises(ValueError, match=r"this\.Zen, an unknown class"):
        load(path)


def test_a_class_may_move_between_modules_and_gain_a_field(path, monkeypatch):
    monkeypatch.setattr(LinearModel, "__module__", "jaxclf.elsewhere")
    assert type(load(path)) is LinearModel
    assert saving._build(saving._name(Mine), {"value": 1}).note == "default"


@pytest.mark.parametrize("value", [object(), {1}, jnp.ones(1, jnp.bfloat16), jax.random.key(0)])
def test_what_cannot_be_stored_is_refused(value, path):
    with pytest.raises(TypeError, match="cannot be saved"):
        save(path, dataclasses.replace(linear(), b=value))


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model"):
        save(path, linear([5, 6]))
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_a_write_keeps_links_and_permissions(path):
    link = path.with_name("link")
    link.symlink_to(path)
    path.chmod(0o600)
    save(link, linear([5, 6]))
    assert link.is_symlink() and load(path).classes == (5, 6)
    assert path.stat().st_mode & 0o777 == 0o600
