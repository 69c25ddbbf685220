"""`cvd report STUDY` for `spark-submit`."""

import sys

from cvd_app.cli import main
from spark_etl.session import start_if_yarn_waits

if __name__ == "__main__":
    start_if_yarn_waits()
    main(["report", *sys.argv[1:]])
