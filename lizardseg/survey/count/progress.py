"""How far a search has come: a bar on a terminal, plain lines in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

log = logging.getLogger(__name__)

FIRST_LINE_S, LINE_EVERY_S = 3.0, 30.0
_BAR = "{percentage:3.0f}% |{bar}| {n:,.0f} of {total:,.0f} MP, {rate_noinv_fmt}, {remaining} left"


@contextmanager
def progress(total_mp: float, done_mp: float) -> Iterator[Callable[[float], object]]:
    """Yield a function to call with the megapixels of each block as it ends."""
    if sys.stderr and sys.stderr.isatty():
        # The margin absorbs rounding in the sum, which would otherwise pass the total.
        with tqdm(total=total_mp + 1e-6, initial=done_mp, unit=" MP", bar_format=_BAR, smoothing=0, leave=False) as bar:
            yield bar.update
        return
    start, new_mp, due_s = time.monotonic(), 0.0, FIRST_LINE_S

    def advance(megapixels: float) -> None:
        nonlocal new_mp, due_s
        new_mp += megapixels
        seconds = max(time.monotonic() - start, 1e-3)
        rate, so_far = new_mp / seconds, done_mp + new_mp
        left_s = max(total_mp - so_far, 0) / rate
        log.debug("A block has ended", extra={"share_searched": so_far / total_mp, "left_s": left_s})  # for the page
        if seconds > due_s:
            due_s, left = seconds + LINE_EVERY_S, tqdm.format_interval(left_s)
            log.info(
                "%.0f%%: %.0f of %.0f MP, %.1f MP/s, %s left", 100 * so_far / total_mp, so_far, total_mp, rate, left
            )

    yield advance
