import os

import numpy as np
import pytest

from gramian._bench import data
from gramian._bench.data import DataFile
from gramian._bench.errors import BenchError
from tests.bench.samples import problem


def saved(tmp_path, array, **options):
    np.save(tmp_path / "points.npy", array)
    return DataFile(tmp_path / "points.npy", **options)


@pytest.mark.parametrize("dtype", ["uint8", "int64", ">f4", "float16"])
def test_any_real_dtype_gives_the_same_points(tmp_path, dtype):
    points = data.load(saved(tmp_path, np.asfortranarray([[10, 200], [30, 0]], dtype)))
    assert points.dtype == np.float64
    assert points.tolist() == [[10, 200], [30, 0]]


def test_standardising_leaves_a_constant_feature_at_zero(tmp_path):
    points = data.load(saved(tmp_path, np.array([[1, 7], [5, 7]]), standardise=True))
    assert points.tolist() == [[-1, 0], [1, 0]]


def test_the_array_of_an_archive(tmp_path):
    np.savez(tmp_path / "xy.npz", y=np.ones(2), X=np.ones((2, 3)), other=np.ones((2, 5)))
    np.savez(tmp_path / "one.npz", only=np.ones((2, 4)))
    np.savez(tmp_path / "two.npz", a=np.ones((2, 4)), b=np.ones((2, 4)))
    assert data.load(DataFile(tmp_path / "xy.npz")).shape == (2, 3)
    assert data.load(DataFile(tmp_path / "xy.npz", "other")).shape == (2, 5)
    assert data.load(DataFile(tmp_path / "one.npz")).shape == (2, 4)
    with pytest.raises(BenchError, match=r"holds \['a', 'b'\].*--array"):
        data.load(DataFile(tmp_path / "two.npz"))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.ones(3), r"shape \(3,\)"),
        (np.ones((0, 3)), r"shape \(0, 3\)"),
        (np.ones((2, 2), complex), "complex128"),
        (np.array([["a"]]), "real numbers"),
        (np.array([[1.0], [np.nan]]), "row 1"),
    ],
)
def test_unusable_arrays_are_named(tmp_path, array, cause):
    with pytest.raises(BenchError, match=cause):
        data.load(saved(tmp_path, array))


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_damaged_and_missing_files_are_named(tmp_path, name, save):
    path = tmp_path / name
    with pytest.raises(BenchError, match="No such file"):
        data.load(DataFile(path))
    save(path, np.ones((20, 20)))
    whole = path.read_bytes()
    for content in (b"", b"1,2\n3,4\n", whole[:40], whole[:-100]):
        path.write_bytes(content)
        with pytest.raises(BenchError, match=f"Cannot read .*{name}"):
            data.load(DataFile(path))


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_pickles_are_never_loaded(tmp_path, name, save):
    class LeavesTrace:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "trace"),)

    save(tmp_path / name, np.array([[LeavesTrace()]]))
    with pytest.raises(BenchError, match="pickles are never loaded"):
        data.load(DataFile(tmp_path / name))
    assert not (tmp_path / "trace").exists()


def test_the_two_sides_share_no_row_of_a_large_enough_file(tmp_path):
    file = saved(tmp_path, np.arange(70)[:, None])
    x, y, _, _ = data.inputs_for(problem(data=file.name, d=1), file)
    assert (x.shape, y.shape, x.dtype) == ((40, 1), (30, 1), np.float32)
    assert sorted([*x[:, 0], *y[:, 0]]) == list(range(70))
    assert x[:, 0].tolist() != list(range(40))


def test_synthetic_data_is_what_its_name_says():
    x = {kind: data.inputs_for(problem(data=kind, n=2000, d=50)).x for kind in data.SYNTHETIC}
    assert x["normal"].std() == pytest.approx(1, rel=0.05)
    assert x["offset"].mean() == pytest.approx(1e4, abs=0.1)
    assert x["clustered"].std() > 20
    assert (x["sparse"] != 0).mean() == pytest.approx(0.01, rel=0.1)
    assert x["sparse"].std() == pytest.approx(1, rel=0.1)
