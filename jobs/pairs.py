"""`skipstream pairs` as a script for spark-submit."""

import sys

if __name__ == "__main__":
    # Python puts this folder first, where tokenize.py would hide the standard library's module.
    if not sys.flags.safe_path:
        del sys.path[0]
    from skipstream.jobs.cli import main

    main(["pairs", *sys.argv[1:]])
