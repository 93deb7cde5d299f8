"""What multibox says while it works. It goes to standard error, through the `multibox` logger."""

import logging
import os
import re
import signal
import sys

_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class _CurrentStderr(logging.Handler):
    """Looks the stream up each time, because progress bars and notebooks replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(printable(self.format(record)), file=sys.stderr, flush=True)
        except BrokenPipeError:  # the reader has gone: stop as on Ctrl-C, which saves the work so far
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
            signal.raise_signal(signal.SIGINT)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a file or class name cannot steer the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


log = logging.getLogger("multibox")
log.addHandler(_CurrentStderr())
log.propagate = False
if not log.level:
    log.setLevel(logging.INFO)
