"""Where `relay` and `python -m relay` begin."""

import gc
import signal
import sys


def main() -> None:
    if sys.argv[1:2] == ["serve"]:
        # Before the slow imports: a SIGHUP now waits until the server can reload, instead of ending the process.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    from relay.cli import app

    app(prog_name="relay")


if __name__ == "__main__":
    main()
