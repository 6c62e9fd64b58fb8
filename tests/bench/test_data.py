import hashlib
import os
import shlex

import numpy as np
import pytest

from gramian._bench import data
from gramian._bench.data import DataFile
from gramian._bench.errors import BenchError
from tests.bench.samples import problem


def load(file):
    return data.sides(file).x


def saved(tmp_path, array, **options):
    np.save(tmp_path / "points.npy", array)
    return DataFile(tmp_path / "points.npy", **options)


@pytest.mark.parametrize("dtype", ["uint8", "int64", ">f4", "float16"])
def test_any_real_dtype_gives_the_same_points(tmp_path, dtype):
    points = load(saved(tmp_path, np.asfortranarray([[10, 200], [30, 0]], dtype)))
    assert points.dtype == np.float64
    assert points.tolist() == [[10, 200], [30, 0]]


def test_standardising_leaves_a_constant_feature_at_zero(tmp_path):
    points = load(saved(tmp_path, np.array([[1, 7], [5, 7]]), standardise=True))
    assert points.tolist() == [[-1, 0], [1, 0]]


def test_the_array_of_an_archive(tmp_path):
    np.savez(tmp_path / "xy.npz", y=np.ones(2), X=np.ones((2, 3)), other=np.ones((2, 5)))
    np.savez(tmp_path / "one.npz", only=np.ones((2, 4)))
    np.savez(tmp_path / "two.npz", a=np.ones((2, 4)), b=np.ones((2, 4)))
    assert load(DataFile(tmp_path / "xy.npz")).shape == (2, 3)
    assert load(DataFile(tmp_path / "xy.npz", "other")).shape == (2, 5)
    assert load(DataFile(tmp_path / "one.npz")).shape == (2, 4)
    with pytest.raises(BenchError, match=r"holds \['a', 'b'\].*--array"):
        load(DataFile(tmp_path / "two.npz"))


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
        load(saved(tmp_path, array))


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_damaged_and_missing_files_are_named(tmp_path, name, save):
    path = tmp_path / name
    with pytest.raises(BenchError, match="No such file"):
        load(DataFile(path))
    save(path, np.ones((20, 20)))
    whole = path.read_bytes()
    for content in (b"", b"1,2\n3,4\n", whole[:40], whole[:-100]):
        path.write_bytes(content)
        with pytest.raises(BenchError, match=f"Cannot read .*{name}"):
            load(DataFile(path))


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_pickles_are_never_loaded(tmp_path, name, save):
    class LeavesTrace:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "trace"),)

    save(tmp_path / name, np.array([[LeavesTrace()]]))
    with pytest.raises(BenchError, match="pickles are never loaded"):
        load(DataFile(tmp_path / name))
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


def archive(tmp_path, name="a.npz", **arrays):
    np.savez(tmp_path / name, X=np.arange(50.0)[:, None], **arrays)
    return DataFile(tmp_path / name)


def test_an_archives_y_is_the_other_side(tmp_path):
    file = archive(tmp_path, Y=np.arange(100, 130)[:, None])
    x, y, _, _ = data.inputs_for(problem(d=1), file)
    assert x.max() < 50
    assert sorted(y[:, 0]) == list(range(100, 130))
    assert data.inputs_for(problem(d=1), DataFile(file.path, "X")).y.max() < 50
    x, y, _ = data.sides(DataFile(file.path, standardise=True))
    assert (x.mean(), y[0, 0]) == pytest.approx((0, (100 - 24.5) / np.arange(50).std()))


def test_y_counts_in_the_digest_and_a_file_without_one_keeps_its_released_digest(tmp_path):
    plain = data.digest(archive(tmp_path))
    assert plain == hashlib.sha256(np.arange(50.0).tobytes()).hexdigest()[:16]
    others = {data.digest(archive(tmp_path, f"{y}.npz", Y=[[y]])) for y in (1, 2)}
    assert len(others - {plain}) == 2


@pytest.mark.parametrize("labels", [np.ones(50), np.ones((50, 4)), np.array([None] * 50)])
def test_a_y_of_labels_is_left_out_with_a_word(tmp_path, labels):
    x, y, note = data.sides(archive(tmp_path, Y=labels))
    assert y is x
    assert "Y is left out" in note


def test_a_y_with_nan_is_named(tmp_path):
    with pytest.raises(BenchError, match=r"Y of .* row 1"):
        data.sides(archive(tmp_path, Y=[[0], [np.nan]]))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "name,p,q\nu,1,2\nv,3,4\n"),
        ("it's $a.CSV", "1,2\n3,4\n"),
        ("a.tsv", "0\t1\n1\t2\n3\t4\n"),
    ],
)
def test_the_line_that_converts_a_table_works(tmp_path, name, text):
    path = tmp_path / name
    path.write_text(text)
    python, flag, code = shlex.split(data.conversion(path))
    assert (python, flag) == ("python", "-c")
    exec(code)
    assert load(DataFile(path.with_suffix(".npy"))).tolist() == [[1, 2], [3, 4]]
