"""`cvd embed STUDY` for `ray job submit`."""

import sys

from cvd_app.cli import main

if __name__ == "__main__":
    main(["embed", *sys.argv[1:]])
