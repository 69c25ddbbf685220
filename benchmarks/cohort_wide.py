"""Reading the study's columns from a 20,000-column UK Biobank export: cvd beside Spark's reader.

python -m benchmarks.cohort_wide [--quick] [--inputs FOLDER] [--prepare]

Both readers run as Spark jobs in one session, deliver the same columns as text, and count the
filled cells of each, so that neither can skip any.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from cvd_app.synthetic.export import write_export
from cvd_core.inputs.user_tables import open_table

COLUMNS = 20_000
PEOPLE = 20_000
_FILLED_SHARE = 0.1
_PART_BYTES = 128 << 20  # As Spark's own reader divides a file.


def widen(narrow: Path, wide: Path, columns: int) -> None:
    """Surround the fields of a ukbconv CSV file with unused ones, which are mostly empty."""
    rng = np.random.default_rng(0)
    with narrow.open() as source, wide.open("w") as target:
        header = source.readline()
        unused = columns - len(header.split(","))

        def halves(cells: list[str]) -> tuple[str, str]:
            quoted = [f',"{cell}"' for cell in cells]
            return "".join(quoted[: unused // 2]), "".join(quoted[unused // 2 :])

        def write(line: str, before: str, after: str) -> None:
            participant, _, rest = line.rstrip("\n").partition(",")
            target.write(f"{participant}{before},{rest}{after}\n")

        write(header, *halves([f"{200_000 + field}-0.0" for field in range(unused)]))
        values = rng.integers(0, 1000, (64, unused)).astype(str)
        values[rng.random(values.shape) > _FILLED_SHARE] = ""
        fillers = [halves(list(row)) for row in values]
        for number, line in enumerate(source):
            write(line, *fillers[number % len(fillers)])


def _filled_cells(frame) -> int:
    from pyspark.sql import functions as F

    filled = F.size(F.array_compact(F.array(*frame.columns)))
    return frame.select(F.sum(filled)).first()[0]


def read_with_spark(spark, path: str, header: list[str], wanted: list[str]) -> int:
    from pyspark.sql.types import StringType, StructField, StructType

    # A given schema spares it a pass to find the header, and dotless names spare it quoting.
    names = {column: f"c{at}" for at, column in enumerate(header)}
    schema = StructType([StructField(name, StringType()) for name in names.values()])
    frame = spark.read.csv(path, schema, header=True, escape='"', maxColumns=len(header) + 1)
    return _filled_cells(frame.select([names[column] for column in wanted]))


def read_with_cvd(spark, path: str, header: list[str], wanted: list[str]) -> int:
    table = open_table(path, expected=["eid"])
    parts = table.parts(_PART_BYTES)
    names = [f"c{at}" for at in range(len(wanted))]

    def read(numbers: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in numbers:
            for number in batch["id"].to_pylist():
                for rows in table.batches(wanted, parts[number]):
                    yield rows.rename_columns(names)

    schema = ", ".join(f"{name} string" for name in names)
    return _filled_cells(spark.range(0, len(parts), 1, len(parts)).mapInArrow(read, schema))


def _make_input(inputs: Path, people: int) -> tuple[Path, list[str]]:
    options = {"images": "empty", "photographed": 0.001, "diagnoses": 30}
    export = Path(write_export(inputs / f"narrow-{people}", "ukb", people, **options)).parent
    narrow, wide = export / "records/participants_1.csv", inputs / f"wide-{people}.csv"
    if not wide.exists():
        widen(narrow, wide.with_suffix(".draft"), COLUMNS)
        wide.with_suffix(".draft").rename(wide)
    return wide, list(open_table(str(narrow), expected=["eid"]).columns)


def main() -> None:
    from spark_etl.session import spark_session

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a twentieth of the rows")
    parser.add_argument("--inputs", type=Path, help="a folder in which to keep the export")
    parser.add_argument("--prepare", action="store_true", help="write the export and stop")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        inputs = (arguments.inputs or Path(scratch)).resolve()
        warm_up, wanted = _make_input(inputs, 200)
        wide, _ = _make_input(inputs, PEOPLE // 20 if arguments.quick else PEOPLE)
        if arguments.prepare:
            return
        spark, header = spark_session(), list(open_table(str(wide), expected=["eid"]).columns)
        print(f"{len(wanted)} of {len(header):,} columns, {wide.stat().st_size / 1e9:.2f} GB")
        seconds, cells = {}, set()
        for name, read in (("cvd", read_with_cvd), ("Spark's CSV reader", read_with_spark)):
            read(spark, str(warm_up), header, wanted)
            started = time.perf_counter()
            cells.add(read(spark, str(wide), header, wanted))
            seconds[name] = time.perf_counter() - started
            print(f"{name:20} {seconds[name]:6.1f} s {seconds[name] / seconds['cvd']:6.2f}x")
    if len(cells) > 1:
        raise SystemExit(f"The readers found different numbers of filled cells: {cells}")


if __name__ == "__main__":
    main()
