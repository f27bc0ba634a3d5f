import csv
import io
import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxclf.io import read_data
from jaxclf.io.columns import Columns, targets
from jaxclf.io.table import parse_table

ROWS = [
    ["length", "colour", "mass", "kind"],
    ["1.5", "red", "3750", "NA"],
    ["2.25", "light, blue", "", "None"],
    ["NA", "red", "4000", "01"],
    ["-4.75", "", "4250", "1"],
]


def written(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def decimal_commas(rows):
    return [[cell.replace(".", ",") for cell in row] for row in rows]


def learned(text, /, **options):
    table = parse_table(text, "f.csv")
    return Columns.learn(table, table.cells.columns[-1], **options), table


VARIANTS = {
    "plain": written(),
    "bom": "\ufeff" + written(),
    "crlf": written(lineterminator="\r\n"),
    "cr": written(lineterminator="\r"),
    "tabs": written(delimiter="\t"),
    "semicolons": written(delimiter=";"),
    "semicolons and decimal commas": written(decimal_commas(ROWS), delimiter=";"),
    "quoted decimal commas": written(decimal_commas(ROWS)),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "blank rows": "\n" + written().replace("\n", "\n\n  \n,,,\n"),
    "title": "Field survey\n\n" + written(),
    "title with a comma": "Survey, 2009\n" + written(decimal_commas(ROWS), delimiter=";"),
    "padded title": "Survey,,,\n" + written(),
    "sep line": "sep=;\n" + written(delimiter=";"),
    "trailing separator": written([[*row, ""] for row in ROWS]),
    "index column": written([[str(i or ""), *row] for i, row in enumerate(ROWS)]),
    "spaces": written([[f" {cell} " for cell in row] for row in ROWS]),
    "thousands": written().replace("3750", '"3,750.0"').replace("4000", "4 000"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_every_way_of_saving_gives_the_same_features(name, tmp_path):
    path = tmp_path / "data.txt"
    path.write_bytes(VARIANTS[name].encode())
    table = read_data(path)
    numbers = np.array([[1.5, 3750], [2.25, 4000], [1.5, 4000], [-4.75, 4250]])
    expected = np.c_[(numbers - numbers.mean(0)) / numbers.std(0), np.eye(3)[[2, 1, 2, 0]]]
    np.testing.assert_allclose(Columns.learn(table, "kind").encode(table), expected, atol=1e-12)
    assert targets(table, "kind", False)[0].tolist() == ["NA", "None", "01", "1"]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.booleans())
def test_numbers_are_read_exactly(values, comma):
    rows = [["x", "y"], *([repr(value), "a"] for value in [*values, 0.5])]
    text = written(decimal_commas(rows) if comma else rows, delimiter=";")
    assert parse_table(text, "f").numbers(["x"])[:-1, 0].tolist() == values


def test_columns_are_matched_by_name():
    columns, table = learned(written())
    shuffled = [[row[2], "?", row[1], row[0]] for row in ROWS]
    shuffled[0] = ["Mass ", "extra", "colour", "LENGTH"]
    reordered = parse_table(written(shuffled), "g.csv")
    np.testing.assert_array_equal(columns.encode(reordered), columns.encode(table))
    assert not columns.targets(reordered, False)[1].any()
    with pytest.raises(ValueError, match="no column 'mass'"):
        columns.encode(parse_table("length,colour\n1,red\n", "g.csv"))


def test_new_rows_use_the_training_statistics_and_report_new_categories(caplog):
    columns, table = learned(written())
    row = columns.encode(parse_table("length,colour,mass\n,green,3750\n", "g.csv"))[0]
    np.testing.assert_array_equal(row, [*columns.encode(table)[0, :2], 0, 0, 0])
    assert "colour" in caplog.text and "'green'" in caplog.text


def test_identifiers_and_constants_are_left_out_and_reported(caplog):
    caplog.set_level(logging.INFO)
    rows = [[f"N{i}" if i % 4 == 0 else 100 + i, "x", i, "ab"[i % 2]] for i in range(40)]
    rows = [[f"T{i}" if i % 4 == 0 else row[0], *row[1:]] for i, row in enumerate(rows)]
    columns, _ = learned(written([["ticket", "site", "age", "kind"], *rows]))
    assert [column.name for column in columns.numbers + columns.texts] == ["age"]
    assert "identifier: ticket" in caplog.text and "constant or empty: site" in caplog.text


@pytest.mark.parametrize("word", ["unknown", "inf", "1e999", "3O", '"39,1"', "1_000"])
def test_a_stray_word_is_an_error_that_names_the_cell(word):
    text = f"Title\n\nage,kind,y\n1.5,a,a\n\n{word},b,b\n2.5,a,a\n3.5,b,b\n"
    with pytest.raises(ValueError, match=f"row 6, column 'age': '{word.strip(chr(34))}'"):
        learned(text)
    assert len(learned(text, text=["age"])[0].texts[0].categories) == 4


@pytest.mark.parametrize(
    ("text", "value"),
    [("x;y\n1.234;a\n", {".": 1.234, ",": 1234}), ('x,y\n"1,234",a\n', {".": 1234, ",": 1.234})],
)
def test_an_ambiguous_number_asks_for_the_decimal_mark(text, value):
    with pytest.raises(ValueError, match=r"row 2, column 'x'.*--decimal"):
        parse_table(text, "f").numbers(["x"])
    for mark in ".,":
        assert parse_table(text, "f", decimal=mark).numbers(["x"]) == value[mark]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (",,\n", "no rows"),
        ("a,b\n", "no rows"),
        ("1.5,2,a\n2.5,3,b\n", "--header 0"),
        ("red,round,a\nred,flat,b\nblue,round,a\n", "--header 0"),
        ("a,b,a\n1,2,3\n", "two columns named 'a'"),
        ("a,b,c\n1,2,3\n1,2,5,3\n1,2,3\n", "row 3, has 4 field"),
        ("a,b,c\n1,2,3\n1,2,3\nSource: survey\n", "row 4, has 1 field"),
        ('a,b\n1,"x\n2,y\n', "quote"),
        ("a,b\n1,x\0\n", "line 2, holds a NUL"),
    ],
)
def test_a_malformed_file_gets_a_message_with_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        parse_table(text, "f.csv")


def test_a_file_without_names_has_numbered_columns():
    table = parse_table("1.5,2,a\n2.5,3,b\n", "f", header=0)
    assert table.numbers(["1", "2"]).tolist() == [[1.5, 2], [2.5, 3]]


def test_short_rows_are_reported(caplog):
    assert parse_table("a,b,c\n1,2,3\n4,5\n", "f").cells.loc[3].tolist() == ["4", "5", ""]
    assert "first row 3" in caplog.text


def test_another_encoding_must_be_named(tmp_path):
    path = tmp_path / "f.csv"
    path.write_bytes("größe,y\n1,a\n".encode("cp1252"))
    with pytest.raises(ValueError, match="--encoding"):
        read_data(path)
    assert list(read_data(path, encoding="cp1252").cells) == ["größe", "y"]


def test_likely_typing_slips_are_reported(caplog):
    rows = [[f"{i}.5 mm", ["male", "Male", "female"][i % 3], "a"] for i in range(30)]
    learned(written([["bill", "sex", "y"], *rows]))
    assert "units or marks: bill" in caplog.text
    assert "'Male' and 'male'" in caplog.text
