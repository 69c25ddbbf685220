"""`cvd score STUDY` for `ray job submit`."""

import sys

from cvd_app.cli import main

if __name__ == "__main__":
    main(["score", *sys.argv[1:]])
