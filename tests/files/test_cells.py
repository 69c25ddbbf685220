import random
from datetime import date, datetime, timedelta

import pyarrow as pa
import pytest

from cvd_core.clinical.variables import BUILT_IN_VARIABLES
from cvd_core.errors import InputError
from cvd_core.inputs import cells
from cvd_core.inputs.dates import parse_dates, settle_date_order
from cvd_core.inputs.readings import parse_variable

WHERE = "people.csv, column 'x'"
APRIL_3, APRIL_23 = date(2010, 4, 3), date(2010, 4, 23)


def parse_measure(column, where, name, unit=None):
    return parse_variable(column, where, BUILT_IN_VARIABLES[name], unit)


def parse(parser, values, *arguments, **options):
    return parser(pa.array(values), WHERE, *arguments, **options)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["1.5", "1.234", None, "2e3"], [1.5, 1.234, None, 2000]),
        (["1,5", "5,712"], [1.5, 5.712]),
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1\u00a0234,5", "\u22122", "\uff11\uff12"], [1234.5, -2, 12]),
        ([1, 2], [1, 2]),
        ([1.5, float("nan")], [1.5, None]),
    ],
)
def test_numbers_however_they_are_written(written, meant):
    assert parse(cells.parse_numbers, written).strict().to_pylist() == meant


def test_a_comma_that_could_mark_thousands_is_refused_unless_values_are_small():
    with pytest.raises(InputError, match="decimals or thousands"):
        parse(cells.parse_numbers, ["5,712", "4,100"])
    assert parse(cells.parse_numbers, ["5,712"], small=True).values.to_pylist() == [5.712]


@pytest.mark.parametrize("bad", ["inf", "#DIV/0!", "<5", "12 mm", "1,2,3", "1e999"])
def test_an_isolated_bad_cell_is_missing_and_counted(bad):
    parsed = parse(cells.parse_numbers, ["1", bad, None, "2"])
    assert parsed.checked().to_pylist() == [1, None, None, 2]
    assert parsed.count == cells.CellCount(filled=3, bad=1)
    with pytest.raises(InputError, match="column 'x', data row 2: the cell is not a number"):
        parsed.strict()


@pytest.mark.parametrize(
    ("filled", "bad", "refused"),
    [(0, 0, False), (1, 1, True), (2, 1, False), (4, 2, True), (101, 10, False), (100, 10, True)],
)
def test_where_bad_cells_become_the_rule(filled, bad, refused):
    assert cells.CellCount(filled, bad).bad_is_the_rule == refused


def test_a_wrong_unit_is_refused_without_showing_a_value():
    with pytest.raises(InputError, match=r"total cholesterol in mmol/L.*Check the unit") as raised:
        parse(parse_measure, ["213", "187"], "cholesterol_mmol_l").checked()
    assert "213" not in str(raised.value)
    with pytest.raises(InputError, match="HDL cholesterol in mg/dL"):
        parse(parse_measure, ["1.2", "1.5"], "hdl_mmol_l", "mg/dL").checked()
    with pytest.raises(InputError, match="must be mmol/L or mg/dL"):
        parse(parse_measure, ["2"], "hdl_mmol_l", "g/L")


def test_measures_are_converted_and_an_implausible_one_is_missing():
    values = parse(parse_measure, ["200", "9999", "100"], "cholesterol_mmol_l", "MG/DL").checked()
    assert values.to_pylist() == [pytest.approx(5.172), None, pytest.approx(2.586)]


def test_a_cell_may_repeat_its_own_unit_but_no_other():
    parsed = parse(parse_measure, ["5,2 mmol/l", "4", "5 mg/dL"], "cholesterol_mmol_l")
    assert parsed.checked().to_pylist() == [5.2, 4, None]


def test_yes_and_no():
    parsed = parse(cells.parse_yes_no, ["Yes", "FALSE", "1.0", "0", "Do not know", "2"])
    assert parsed.values.to_pylist() == [True, False, True, False, None, None]
    assert parsed.count.bad == 1
    assert parse(cells.parse_yes_no, [True, None]).strict().to_pylist() == [True, None]


def test_numbers_are_a_sex_only_with_their_coding():
    assert parse(cells.parse_sex, ["female", "M", "U"]).strict().to_pylist() == ["F", "M", None]
    assert parse(cells.parse_sex, [0, 1], {"0": "F", "1": "M"}).strict().to_pylist() == ["F", "M"]
    with pytest.raises(InputError, match="ambiguous"):
        parse(cells.parse_sex, ["1", "2"]).checked()


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["007", "12.0", "A.0", "1E11"], ["007", "12", "A.0", "1E11"]),
        (["\uff11\uff10\uff19", None], ["109", None]),
        (
            ["1234.000", "12.00", "12.345.678", "046 454 286"],
            ["1234", "12", "12.345.678", "046 454 286"],
        ),
        ([-9223372036854775807], ["-9223372036854775807"]),
        ([1000010.0, float("nan"), 123456789012345.0], ["1000010", None, "123456789012345"]),
    ],
)
def test_identifiers_keep_every_digit(written, meant):
    assert parse(cells.parse_ids, written).to_pylist() == meant


@pytest.mark.parametrize(
    "written",
    [["1.23457E+11"], ["1.2345678E7"], ["7", "12,000"], ["1,000,011"], [2.0**60], [r"Jos\xe9"]],
)
def test_damaged_identifiers_are_refused(written):
    with pytest.raises(InputError, match="column 'x'"):
        parse(cells.parse_ids, written)


@pytest.mark.parametrize(
    "written",
    [
        *(f"1{mark}000{mark}023" for mark in ",'\u2019\u00a0\u2009\u202f"),
        *("12.000", "10,00,023", "1,000,023.00", "1.000.023,00", "1 000 023,0"),
    ],
)
def test_thousands_marks_that_no_real_identifier_has_are_refused(written):
    with pytest.raises(InputError, match="thousands marks"):
        parse(cells.parse_ids, ["7", written])


def test_identifiers_can_be_compared_without_thousands_marks():
    others = ["756.1234.5678.97", "943 476 5919", "1.23", "A.100", None]
    ids = pa.array(["12.345", "1.000.023", "1 000 023", *others])
    bare = cells.without_thousands_marks(ids).to_pylist()
    assert bare == ["12345", "1000023", "1000023", *others]


@pytest.mark.parametrize(
    "written",
    [
        *("2010-04-23", "2010/4/23", "20100423", "23/04/2010", "4/23/2010", "23.04.2010"),
        *("23 Apr 2010", "23APR2010", "23APR2010:08:00:00", "April 23, 2010", "23-Apr-2010"),
        *("2010-04-23 23:59:00.000", "2010-04-23T23:00:00-05:00", "4/23/2010 1:00 PM"),
        *(20100423, 20100423.0, APRIL_23, datetime(2010, 4, 23, 23, 59)),
    ],
)
def test_dates_however_they_are_written(written):
    assert parse(parse_dates, [written, None]).strict().to_pylist() == [APRIL_23, None]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (["03/04/2010", "05/06/2011"], "day/month/year"),
        (["23/04/2010", "04/23/2010", "03/04/2010"], "not all written"),
        (["23/04/50"], "century"),
        (["40291"], "day numbers"),
    ],
)
def test_ambiguous_dates_are_refused(written, cause):
    with pytest.raises(InputError, match=f"column 'x'.*{cause}"):
        parse(parse_dates, written)


def test_the_order_of_day_and_month_is_settled_once_for_all_batches():
    batches = [pa.array([None], pa.string()), pa.array(["03/04/2010"]), pa.array(["23/04/2010"])]
    order = settle_date_order(batches, WHERE)
    assert parse_dates(batches[1], WHERE, order).strict().to_pylist() == [APRIL_3]
    with pytest.raises(InputError, match="not all written day first"):
        parse(parse_dates, ["04/23/2010"], order)
    with pytest.raises(InputError, match="ambiguous"):
        settle_date_order(batches[:2], WHERE)
    assert settle_date_order([pa.array(["2010-04-03"])], WHERE) is None


def test_impossible_dates_are_bad_and_shifted_ones_are_not():
    parsed = parse(parse_dates, ["2150-02-15", "2010-02-30", "0001-01-01", "soon"])
    assert parsed.values.to_pylist() == [date(2150, 2, 15), None, None, None]
    assert parsed.count.bad == 3


@pytest.mark.parametrize(
    "pattern", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y %H:%M", "%d %B %Y", "%Y%m%d"]
)
def test_random_dates_come_back_as_written(pattern):
    rng = random.Random(0)
    days = [date(1900, 1, 1) + timedelta(rng.randrange(90_000)) for _ in range(500)]
    assert parse(parse_dates, [day.strftime(pattern) for day in days]).strict().to_pylist() == days


def test_a_failed_formula_does_not_turn_numbers_into_categories():
    assert parse(cells.infer_type, ["27.5", "#DIV/0!", "31"]).to_pylist() == [27.5, None, 31]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["90", "-999", None, "999"], [90, None, None, 999]),
        ([-2.5, -99.0, 1.0], [-2.5, None, 1]),
        ([-9999, -9999], [None, None]),
        ([-80, -99, -999, 40], [-80, -99, None, 40]),
    ],
)
def test_a_code_for_missing_in_the_users_own_column_is_missing(given, expected):
    assert cells.infer_type(pa.array(given), "here").to_pylist() == expected
