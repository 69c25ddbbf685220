"""The ensemble's out-of-fold rows, on a case small enough to work by hand."""

import pyarrow as pa

from cvd_ray.training.cross_validation import SCHEMA, _ensemble


def member(**columns):
    rows = [
        dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)
    ]
    return pa.Table.from_pylist(rows, SCHEMA)


def test_it_averages_the_photographs_that_both_members_scored():
    regression = member(image_id="abc", score=[0.25, 0.5, 1], corrected_score=[0.125, 0.25, 1])
    network = member(
        image_id="ba",
        score=[0.5, 0.25],
        low=[0.25, 0.125],
        high=[0.75, 0.5],
        sd=[0.25, 0.125],
        confident=[False, False],
        corrected_score=[0.5, 0.125],
    )
    expected = {
        "image_id": ["a", "b"],
        "model": ["ensemble", "ensemble"],
        "score": [0.25, 0.5],
        "low": [0.1875, 0.375],
        "high": [0.375, 0.625],
        "sd": [0.0625, 0.125],
        "confident": [True, False],
        "corrected_score": [0.125, 0.375],
        "gap": [None, None],
    }
    rows = _ensemble("ensemble", [regression, network]).sort_by("image_id")
    assert rows.select(list(expected)).to_pydict() == expected
