"""What multibox says while it works. It goes to standard error, through the `multibox` logger."""

import logging
import sys


class _CurrentStderr(logging.Handler):
    """Looks the stream up each time, because progress bars and notebooks replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(self.format(record)), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a file or class name cannot steer the terminal."""
    return "".join(c if c == "\n" or (c >= " " and not "\x7f" <= c <= "\x9f") else ascii(c)[1:-1] for c in text)


log = logging.getLogger("multibox")
log.addHandler(_CurrentStderr())
log.propagate = False
if not log.level:
    log.setLevel(logging.INFO)
