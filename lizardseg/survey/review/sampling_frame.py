"""A review's sampling frame: the candidates that its count had when the first answer was stored.

Another threshold lets more or fewer candidates through. The review goes on sampling from those that it began with, so
the estimate stays as it is.
"""

import json
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from operator import attrgetter
from pathlib import Path

from lizardseg.errors import ResultsError
from lizardseg.labels.decisions import Decisions, ReviewRecord
from lizardseg.survey.results import Candidate, Results, load_results
from lizardseg.survey.review.candidate_table import CandidateTable, digest

# Settings that cannot change what the model sees on the searched ground.
_IRRELEVANT_SETTINGS = ("threshold", "probability", "area")


@dataclass(frozen=True)
class SamplingFrame:
    """`table`: the frame's candidates. `now`: each as the present count has it, and not `counted` if it has it no more.

    `latecomers`: the present count's candidates that are not in the frame. `key` names the count, threshold aside.
    `fixed`: whether it was already stored.
    """

    key: str
    fixed: bool
    table: CandidateTable
    now: Sequence[Candidate]
    latecomers: Sequence[Candidate] = ()

    def fix(self, store: Decisions) -> None:
        """Store it for later counts with the same key."""
        rows = list(map(attrgetter(*(field.name for field in fields(Candidate))), self.table.candidates))
        store.fix_design(self.table.count, zlib.compress(json.dumps(rows).encode(), level=1))
        store.fix_design(self.key, self.table.count.encode())


def grounds(results: Results) -> list[tuple[object, ...]]:
    """What was searched in each input, in brief, for a digest."""
    return [
        (item.image, round(item.searched.area), item.searched.is_empty or item.searched.bounds)
        for item in results.inputs
    ]


def sampling_frame(results: Results, store: Decisions, records: Sequence[ReviewRecord]) -> SamplingFrame:
    """The frame under which `records` were made, if only the threshold has changed since; or else the count's own."""
    present = CandidateTable(results)
    files = [(item.file_bytes, item.file_sample or item.path, item.gsd_m) for item in results.inputs]
    settings = {name: value for name, value in results.settings.items() if value and name not in _IRRELEVANT_SETTINGS}
    key = digest(present.model, grounds(results), files, settings)
    fixed = (store.design(key) or b"").decode()
    if fixed in ("", present.count) or not any(record.count == fixed for record in records):
        return SamplingFrame(key, fixed == present.count, present, results.candidates)

    table = CandidateTable(replace(results, candidates=_stored_candidates(store, fixed)))
    now = [replace(candidate, counted=False) for candidate in table.candidates]
    latecomers = []
    for number, own in enumerate(present.members):
        pairs = table.pair(number, [present.spot(index) for index in own], table.members[number])
        for at, index in enumerate(own):
            if at in pairs:
                now[pairs[at]] = results.candidates[index]
            else:
                latecomers.append(results.candidates[index])
    return SamplingFrame(key, True, table, now, latecomers)


def fix_before_recount(folder: Path) -> None:
    """Store the frame of a review that has none, as release 0.1.0 left them, while its count is still in `folder`."""
    with suppress(ResultsError):  # A damaged count may be replaced, and the new one's report names a damaged review.
        store = Decisions(folder)
        if records := store.read():
            frame = sampling_frame(load_results(folder), store, records)
            if not frame.fixed and any(record.count == frame.table.count for record in records):
                frame.fix(store)


def _stored_candidates(store: Decisions, count: str) -> tuple[Candidate, ...]:
    try:
        return tuple(Candidate(*row) for row in json.loads(zlib.decompress(store.design(count) or b"")))
    except (zlib.error, ValueError, TypeError) as error:
        raise ResultsError(f"{store.path}: its list of candidates is damaged ({error}); restore a copy") from None
