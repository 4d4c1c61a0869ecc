"""`mlperf-predict evaluate`, from a checkout."""

import sys

from mlperf_predict.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
