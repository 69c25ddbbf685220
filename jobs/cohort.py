"""`cvd cohort STUDY` for `spark-submit`."""

import sys

from cvd_app.cli import main

if __name__ == "__main__":
    main(["cohort", *sys.argv[1:]])
