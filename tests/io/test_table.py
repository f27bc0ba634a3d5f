import csv
import io
import logging

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxclf.io import read_data
from jaxclf.io.columns import Columns, targets
from jaxclf.io.csv_text import parse_table

ROWS = [
    ["length", "colour", "mass", "kind"],
    ["1.5", "red", "3750", "NA"],
    ["2.25", "light, blue", "", "None"],
    ["?", "red", "4000", "01"],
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
    assert not columns.targets(reordered, ["NA"])[1].any()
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


def test_spellings_of_one_value_are_one_category_and_one_class(caplog):
    caplog.set_level(logging.INFO)
    sexes = ["female", "Female ", "ｆemale", "male", "female", "male."]
    rows = [[sex, ["True", "TRUE", "false"][i % 3], i % 2] for i, sex in enumerate(2 * sexes)]
    columns, _ = learned(written([["sex", "old", "y"], *rows]))
    assert [c.categories for c in columns.texts] == [("TRUE", "false"), ("female", "male", "male.")]
    assert "'TRUE' and 'True'" in caplog.text and "'male.'" in caplog.text
    new = parse_table("sex,old,y\nMALE,true,1.0\nfemale,False,NA\n", "g")
    assert columns.encode(new).tolist() == [[1, 0, 0, 1, 0], [0, 1, 1, 0, 0]]
    labels, known = columns.targets(new, ["0", "1"])
    assert labels[known].tolist() == ["1"]


def test_an_alphabet_keeps_its_two_cases():
    table = parse_table(written([["x", "y"], *enumerate("abcdefgABCDEFG")]), "f")
    assert len(set(targets(table, "y", False)[0])) == 14


def test_na_is_a_gap_in_the_target_only_if_it_is_one_among_numbers():
    for gap, present in ("NA", [True, False, True]), ("", [True, True, True]):
        table = parse_table(f"x,y\n1,EU\n2,NA\n{gap},EU\n", "f")
        assert targets(table, "y", False)[1].tolist() == present


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,200", "$35", "($2,000)", "-$4"], [1200, 35, -2000, -4]),
        (["62%", "7.5 %", "-1%", "0%"], [62, 7.5, -1, 0]),
        (["40.3 mm", "39mm", "1.5", "2 mm"], [40.3, 39, 1.5, 2]),
        (["1.200,50 €", "3 €", "4,5 €", "0 €"], [1200.5, 3, 4.5, 0]),
        (["1970-01-02", "1970-02-01", "1971-01-01", "1970-01-01 12:00"], [1, 31, 365, 0.5]),
        (["02/01/1970", "13/01/1970", "1/2/70", "01/01/1971"], [1, 12, 31, 365]),
        (["01/02/1970", "01/13/1970", "2/1/70", "01/01/1971"], [1, 12, 31, 365]),
        (["02.01.1970", "03.01.1970", "01.02.1970", "01.01.1971"], [1, 2, 31, 365]),
        (["2 Jan 1970", "Feb 1, 1970", "01-Jan-1971", "3 January 1970"], [1, 31, 365, 2]),
    ],
)
def test_amounts_measures_and_dates_are_numbers(cells, values):
    columns, table = learned(written([["x", "y"], *([cell, "a"] for cell in cells)]))
    (column,) = columns.numbers
    found = columns.encode(table)[:, 0] * column.scale + column.mean
    np.testing.assert_allclose(found, values, atol=1e-9)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024", "05/05/2024"], "row 2, column 'x'.*--dates"),
        (
            ["13/02/2024", "03/14/2024", "05/05/2024"],
            "row 3, column 'x': '03/14/2024' is not a date",
        ),
        ([f"{i} mm" for i in range(12)] + ["3 cm"], "'3 cm' is not a number"),
        (["5%", "6%", "0.07"], "without %"),
    ],
)
def test_an_unclear_date_or_unit_is_an_error_that_names_the_cell(cells, message):
    with pytest.raises(ValueError, match=message):
        learned(written([["x", "y"], *([cell, "a"] for cell in cells)]))


def test_ordinals_are_categories():
    columns, _ = learned(written([["x", "y"], *([x, "a"] for x in 3 * ["1st", "2nd", "3rd"])]))
    assert columns.texts[0].categories == ("1st", "2nd", "3rd")


def test_columns_that_number_the_rows_are_left_out(caplog):
    rng = np.random.default_rng(0)
    far, shuffled = rng.permutation(1000)[:30], rng.permutation(30)
    rows = [[i + 1, far[i], shuffled[i], 1990 + i, far[i], "a"] for i in range(30)]
    text = written([["n", "PassengerId", "order", "year", "income", "y"], *rows])
    assert [column.name for column in learned(text)[0].numbers] == ["income", "year"]
    assert "PassengerId, n, order" in caplog.text
    assert len(learned(text, number=["n"])[0].numbers) == 3


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a b  c\n 1.5 2 x\n2.5   3 y \n", {}),
        ("a b c\n1,5 2 x\n2,5 3 y\n", {}),
        ('"a" "b" "c"\n"1" 1.5 2 "x"\n"2" 2.5 3 "y"\n', {}),
        ("a,b,c\nfirst,1.5,2,x\nsecond,2.5,3,y\n", {}),
        ("Measured in May\n1.5,2,x\n2.5,3,y\n", {"header": 0}),
        ("# one, two, three, four\n1.5,2,x\n2.5,3,y\n", {"header": 0}),
        ("a§b§c§d\n1.5§2§x§\n\n2.5§3§y\n", {"separator": "§"}),
        ("My data file\na, b, c\n1.5, 2, x\n2.5, 3, y\n", {}),
    ],
)
def test_other_layouts_are_read(text, options):
    cells = (table := parse_table(text, "f", **options)).cells
    assert table.numbers(list(cells.columns[:2])).tolist() == [[1.5, 2], [2.5, 3]]
    assert cells.iloc[:, 2].tolist() == ["x", "y"]


@pytest.mark.parametrize("closed", ["", '"'])
def test_a_stray_quote_is_named_by_its_row(closed):
    rows = [f"{i},plain,a" for i in range(40)]
    rows[5], rows[30] = '5,"open,a', f"30,shut{closed},a"
    with pytest.raises(ValueError, match="row 7, opens a quote"):
        parse_table("\n".join(["x,note,y", *rows]), "f")
    assert len(parse_table('x,note,y\n1,"one, two,\nthree",a\n2,b,c\n', "f")) == 2


_ARFF = """@relation r
@attribute length numeric
@attribute colour {red,'light, blue'}
@attribute mass numeric
@attribute kind {NA,None,01,1}
@data
1.5,red,3750,NA
2.25,'light, blue',?,None
?,red,4000,01
-4.75,?,4250,1
"""


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx", ".arff", ".jsonl"])
def test_typed_formats_give_the_features_of_the_csv_file(suffix, tmp_path):
    frame, path = pd.DataFrame(ROWS[1:], columns=ROWS[0]), tmp_path / f"data{suffix}"
    frame[["length", "mass"]] = frame[["length", "mass"]].apply(pd.to_numeric, errors="coerce")
    {
        ".parquet": frame.to_parquet,
        ".xlsx": lambda path: frame.to_excel(path, index=False, startrow=2),
        ".arff": lambda path: path.write_text(_ARFF),
        ".jsonl": lambda path: frame.to_json(path, orient="records", lines=True),
    }[suffix](path)
    table, (columns, plain) = read_data(path), learned(written())
    np.testing.assert_allclose(Columns.learn(table, "kind").encode(table), columns.encode(plain))
    assert targets(table, "kind", False)[0].tolist() == ["NA", "None", "01", "1"]
    path.write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="cannot be read as"):
        read_data(path)


def test_json_is_never_read_as_csv(tmp_path):
    for name in "data.csv", "data":
        (tmp_path / name).write_text('{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n')
        with pytest.raises(ValueError, match="holds JSON"):
            read_data(tmp_path / name)


def test_a_small_file_that_stands_for_too_many_cells_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "far.xlsx")
    zeros = pyarrow.nulls(2**20)
    pyarrow.parquet.write_table(
        pyarrow.table({str(j): zeros for j in range(65)}), tmp_path / "long.parquet"
    )
    for name in "far.xlsx", "long.parquet":
        with pytest.raises(ValueError, match="past the limit"):
            read_data(tmp_path / name)


def test_new_rows_may_have_gained_a_currency_sign_and_a_row_of_totals():
    columns, table = learned("name,x,y\np,1200,a\nq,35.5,b\n")
    new = parse_table('name,x\np,"$1,200"\nq,$35.50\nTotal,1235.5\n', "g")
    np.testing.assert_array_equal(columns.encode(new), columns.encode(table))
