"""Runs the suite that the options name. bench/run has installed and built what it needs."""

import importlib
import signal
import sys

from bench.driver.options import needs, parse_options
from bench.driver.turns import WorkerError


def main() -> None:
    options = parse_options(sys.argv[1:])
    if options.print_needs:
        print(*needs(options))
    elif not options.build_only:
        options.out.mkdir(parents=True, exist_ok=True)
        # Only now, since a suite imports packages that were not there before it was prepared.
        importlib.import_module(f"bench.{options.suite}.suite").run(options)


if __name__ == "__main__":
    # As an exception, so that the workers are ended on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except (OSError, ValueError, WorkerError) as failure:
        sys.exit(f"bench: {failure}")
    except KeyboardInterrupt:
        sys.exit("bench: interrupted")
