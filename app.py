"""`python app.py [flags]` is `scan serve [flags]`."""

import sys

from app.cli.main import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
