import bz2
import gzip
import lzma

import pytest

from jaxclf.io import read_data
from jaxclf.io.libsvm_data import Indices, parse_rows

UNTIDY = "\ufeff# a comment, with commas\r\n\r\n+1 qid:3 1:0.5 3:2 # why\r\n-1\r\n1.0\t2:-1e-3 "
PACKERS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".XZ": lzma.compress}


def rows(text):
    return parse_rows(text.replace(" / ", "\n"), "f")


@pytest.mark.parametrize("suffix", PACKERS)
def test_untidy_and_compressed_files_are_read(suffix, tmp_path):
    path = tmp_path / f"data{suffix}"
    path.write_bytes(PACKERS[suffix](UNTIDY.encode()))
    data = read_data(path)
    assert data.y.tolist() == [1, -1, 1] and data.y.dtype.kind == "i"
    X = Indices.learn(data).encode(data)
    assert X.toarray().tolist() == [[0.5, 0, 2], [0, 0, 0], [0, -1e-3, 0]]


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".XZ"])
def test_a_cut_archive_is_an_error(suffix, tmp_path):
    path = tmp_path / f"data{suffix}"
    path.write_bytes(PACKERS[suffix](UNTIDY.encode())[:-12])
    with pytest.raises(ValueError, match="cannot be unpacked"):
        read_data(path)


def test_the_index_base_is_fixed_at_training():
    indices = Indices.learn(rows("1 0:2 1:1 / -1 1:3 2:1"))
    assert indices.encode(rows("1 1:3 2:1")).toarray().tolist() == [[0, 3, 1]]
    with pytest.raises(ValueError, match="feature 0"):
        Indices.learn(rows("1 1:1")).unknown(rows("1 0:1"))


def test_a_narrower_file_is_padded_and_a_wider_one_is_noticed():
    indices = Indices.learn(rows("1 1:1 3:1"))
    assert indices.encode(rows("1 1:7 / -1")).toarray().tolist() == [[7, 0, 0], [0, 0, 0]]
    assert indices.unknown(rows("1 1:1 4:0 9:2 2000000000:1")).col.tolist() == [9, 2000000000]


def test_labels_are_optional():
    data = rows("1:2 2:3 / 2:1")
    assert data.y is None and data.X.toarray().tolist() == [[0, 2, 3], [0, 0, 1]]


def test_a_huge_index_is_refused_with_its_size():
    with pytest.raises(ValueError, match="2,000,000,000 features"):
        Indices.learn(rows("1 2000000000:1 / -1 1:1"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 2:1 1:1", "sorted and unique"),
        ("1 1:x", "convert"),
        ("1 1:0,5", "convert"),
        ("cat 1:1", "convert"),
        ("0,1 1:1", "convert"),
        ("1:1 2:1", "convert"),
        ("1 1:nan", "NaN"),
        ("1 -1:1", "index"),
        ("1 99999999999999999999:1", "limit"),
        ("1 1", ""),
    ],
)
@pytest.mark.parametrize("before", [0, 1, 6])
def test_a_malformed_line_is_named(line, cause, before):
    with pytest.raises(ValueError, match=f"line {before + 1}, .*{cause}"):
        rows("1 1:1 / " * before + line + " / 1 1:1 / 1 1:y")


def test_an_empty_file_is_an_error():
    with pytest.raises(ValueError, match="no rows"):
        rows("# nothing")
