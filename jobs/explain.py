"""`cvd explain STUDY` for `ray job submit`."""

import sys

from cvd_app.cli import main

if __name__ == "__main__":
    main(["explain", *sys.argv[1:]])
