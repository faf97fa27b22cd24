"""The record of searched blocks, from which a killed job resumes."""

import json
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import shapely

from lizardseg.errors import OutputError, WriteError
from lizardseg.predict.detection import Detection
from lizardseg.survey.count.blocks import SearchedBlock

# WAL commits without waiting for the disk, yet survives a power cut. Held exclusively, it works on network disks.
_SETUP = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS blocks (
    key TEXT PRIMARY KEY, found TEXT, outlines BLOB, shape BLOB, preview BLOB, crops BLOB,
    points BLOB, descriptors BLOB, probability BLOB
);
"""


class Journal:
    """What each block yielded, by its task's key. A block is recorded whole or not at all."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def done(self) -> set[str]:
        return {key for (key,) in self._database.execute("SELECT key FROM blocks")}

    def add(self, key: str, block: SearchedBlock) -> None:
        crops = [block.crops.get((d.x, d.y), b"") for d in block.detections]
        found = [
            (d.x, d.y, d.score, d.label, d.box, len(d.outline), len(crop))
            for d, crop in zip(block.detections, crops, strict=True)
        ]
        outlines = b"".join(d.outline.astype("<f8").tobytes() for d in block.detections)
        features = [block.features[name].tobytes() if block.features else None for name in ("points", "descriptors")]
        row = (json.dumps([found, block.ground]), outlines, block.shape.wkb, block.preview, b"".join(crops), *features)
        self._database.execute("REPLACE INTO blocks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (key, *row, block.probability))

    def get(self, key: str) -> SearchedBlock:
        """A recorded block, less its probability."""
        query = "SELECT found, outlines, shape, preview, crops, points, descriptors FROM blocks WHERE key = ?"
        found, outlines, shape, preview, jpegs, points, descriptors = self._database.execute(query, (key,)).fetchone()
        corners, detections, crops = np.frombuffer(outlines, "<f8").reshape(-1, 2), [], {}
        features: dict[str, np.ndarray] = {}
        rows, ground = json.loads(found)
        for x, y, score, label, box, corner_count, crop_bytes in rows:
            detections.append(Detection(x, y, score, label, tuple(box), corners[:corner_count]))
            corners = corners[corner_count:]
            if crop_bytes:
                crops[x, y], jpegs = jpegs[:crop_bytes], jpegs[crop_bytes:]
        if points is not None:
            features["points"] = np.frombuffer(points, np.float32).reshape(-1, 2)
            features["descriptors"] = np.frombuffer(descriptors, np.uint8).reshape(-1, 32)
        return SearchedBlock(detections, shapely.from_wkb(shape), preview, crops, features, None, ground)

    def probability(self, key: str) -> bytes:
        return self._database.execute("SELECT probability FROM blocks WHERE key = ?", (key,)).fetchone()[0]

    def keep_only(self, keys: Collection[str]) -> None:
        self._database.executemany("DELETE FROM blocks WHERE key = ?", ((key,) for key in self.done() - set(keys)))


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """Raises OutputError if the journal is damaged, or cannot be written."""
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.executescript(_SETUP)
            yield Journal(database)
    except sqlite3.OperationalError as error:
        raise WriteError(f"{path}: {error}; make room on the disk, then run the same command to resume") from None
    except sqlite3.DatabaseError as error:
        raise OutputError(f"{path}: damaged ({error}); delete it and run the same command to search again") from None
