"""Post-training quantization to int8."""

import contextlib
import io
import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from lizardseg.predict.runtime import import_openvino, read_graph


def quantize(source: Path, target: Path, samples: Iterable[np.ndarray]) -> None:
    """Write an int8 graph, calibrated on batches of pictures."""
    graph, batches = read_graph(source), list(samples)
    import nncf  # only after read_graph has blocked the usage reports

    nncf.set_log_level(logging.ERROR)
    # On CPUs without VNNI, eight-bit weights overflow in the first layer, where the inputs are large.
    advanced = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.FIRST_LAYER)
    with contextlib.redirect_stdout(io.StringIO()):  # its progress bars
        small = nncf.quantize(
            graph,
            nncf.Dataset(batches),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(batches),
            advanced_parameters=advanced,
        )
    import_openvino().save_model(small, target, compress_to_fp16=False)
