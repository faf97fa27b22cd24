"""YOLOv4-tiny as Darknet describes it: its layers, its .cfg and its .weights file."""

import math
import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lizardseg.config import MAX_FILE_BYTES
from lizardseg.errors import ModelError
from lizardseg.files import atomic
from lizardseg.models.detector_config import DetectorSection

Layer = tuple[str, dict[str, Any]]
FINE_FEATURES, COARSE_FEATURES = 23, 26  # the layers whose outputs the heads read
PARTIAL_CONVOLUTIONS = 17  # in yolov4-tiny.conv.29


def layers(classes: int, section: DetectorSection) -> list[Layer]:
    """The sections of the .cfg after [net]."""

    def conv(widths: float, size: int, stride: int = 1) -> Layer:
        options = {"filters": int(widths * section.filters), "size": size, "stride": stride}
        return "convolutional", {"batch_normalize": 1, **options, "pad": 1, "activation": "leaky"}

    def route(*sources: int, **options: int) -> Layer:
        return "route", {"layers": sources, **options}

    def head(mask: tuple[int, ...]) -> list[Layer]:
        anchors = [round(side) for anchor in (*section.fine_anchors, *section.coarse_anchors) for side in anchor]
        boxes = {"mask": mask, "anchors": tuple(anchors), "classes": classes, "num": 6, "scale_x_y": section.span}
        return [
            ("convolutional", {"filters": 3 * (5 + classes), "size": 1, "stride": 1, "pad": 1, "activation": "linear"}),
            ("yolo", {**boxes, "iou_loss": "ciou", "iou_normalizer": 0.07, "ignore_thresh": 0.7}),
        ]

    stack = [conv(1, 3, 2), conv(2, 3, 2)]
    for width in (2, 4, 8):
        stack += [conv(width, 3), route(-1, groups=2, group_id=1), conv(width / 2, 3), conv(width / 2, 3)]
        stack += [route(-1, -2), conv(width, 1), route(-6, -1), ("maxpool", {"size": 2, "stride": 2})]
    stack += [conv(16, 3), conv(8, 1), conv(16, 3), *head((3, 4, 5))]
    stack += [route(-4), conv(4, 1), ("upsample", {"stride": 2}), route(-1, FINE_FEATURES), conv(8, 3)]
    return stack + head((0, 1, 2))


def cfg_text(classes: int, section: DetectorSection) -> str:
    net = {"batch": 1, "width": section.side_px, "height": section.side_px, "channels": 3, "letter_box": 1}
    return "\n".join(
        f"[{kind}]\n" + "".join(f"{key}={','.join(map(str, np.atleast_1d(value)))}\n" for key, value in options.items())
        for kind, options in [("net", net), *layers(classes, section)]
    )


def _text(path: Path, errors: str = "strict") -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ModelError(f"{path}: over 1 MB, so not a Darknet .cfg or list of names")
    return path.read_text("utf-8-sig", errors)


def read_cfg(path: Path) -> dict[str, Any]:
    """What a YOLOv4-tiny .cfg chooses, as keys of the `detector` section. Raises ModelError for another network."""
    text = re.sub(r"[#;].*", "", _text(path, "replace")).lower()

    def numbers(key: str) -> list[list[float]]:
        lines = re.findall(rf"^[ \t]*{key}\s*=(.*)", text, re.MULTILINE)
        return [[float(number) for number in line.replace(",", " ").split()] for line in lines]

    kinds = re.findall(r"^[ \t]*\[\s*(\w+)\s*\]", text, re.MULTILINE)[1:]
    if kinds != [kind for kind, _ in layers(1, DetectorSection())] or "mish" in text:
        raise ModelError(f"{path}: not the .cfg of a YOLOv4-tiny with two heads, the only Darknet network that is read")
    try:
        coarse, fine = (
            np.reshape(anchors, (-1, 2))[np.array(mask, int)].tolist()
            for anchors, mask in zip(numbers("anchors"), numbers("mask"), strict=True)
        )
        side, reach = max(numbers("width")[0] + numbers("height")[0]), (numbers("scale_x_y") or [[1]])[0][0]
        return {"coarse_anchors": coarse, "fine_anchors": fine, "input_px": side, "reach": reach}
    except (ValueError, IndexError, OverflowError):
        raise ModelError(f"{path}: needs numbers for width and height, and for each head's anchors and mask") from None


def read_names(path: Path) -> list[str]:
    try:
        return [line.strip() for line in _text(path).splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise ModelError(f"{path}: not UTF-8 text; save it as UTF-8, with one class name a line") from None


def _shapes(classes: int) -> list[list[tuple[int, ...]]]:
    """For each convolution, its arrays in the file's order: bias; gamma, mean and variance if normalised; kernel."""
    widths, shapes = list[int](), list[Any]()
    for kind, options in layers(classes, DetectorSection()):
        width = widths[-1] if widths else 3
        if kind == "convolutional":
            filters, size = options["filters"], options["size"]
            shapes.append([(filters,)] * (4 if "batch_normalize" in options else 1) + [(filters, width, size, size)])
            width = filters
        elif kind == "route":
            width = sum(widths[source] for source in options["layers"]) // options.get("groups", 1)
        widths.append(width)
    return shapes


def _size(shapes: Sequence[Sequence[tuple[int, ...]]]) -> int:
    return 4 * sum(math.prod(shape) for arrays in shapes for shape in arrays)


def read_weights(path: Path) -> tuple[list[list[np.ndarray]], int | None]:
    """Each convolution's arrays, and the number of classes, which is None for the headless yolov4-tiny.conv.29.

    The file's length alone tells which it is. Raises ModelError for any other length.
    """
    if not path.is_file():
        raise ModelError(f"{path}: no such file or folder")
    with path.open("rb") as file:
        major, minor = struct.unpack("<2i", file.read(8).ljust(8, b"\0"))
    header, length = 20 if major * 10 + minor >= 2 else 16, path.stat().st_size
    bare, partial = _size(_shapes(0)), _shapes(0)[:PARTIAL_CONVOLUTIONS]
    per_class = _size(_shapes(1)) - bare
    classes, rest = divmod(length - header - bare, per_class)
    headless = length - header == _size(partial)
    if not headless and (rest or classes < 1):
        raise ModelError(
            f"{path}: {length:,} bytes is the wrong length for YOLOv4-tiny weights, which take {20 + bare:,} and "
            f"{per_class:,} for each class ({20 + _size(partial):,} without heads); fetch or export the file again"
        )
    values, start, convolutions = np.fromfile(path, "<f4", offset=header), 0, []
    if not np.isfinite(values).all():
        raise ModelError(f"{path}: holds values that are not finite; fetch or export the file again")
    for shapes in partial if headless else _shapes(classes):
        ends = start + np.cumsum([math.prod(shape) for shape in shapes])
        convolutions.append([values[end - math.prod(s) : end].reshape(s) for s, end in zip(shapes, ends, strict=True)])
        start = ends[-1]
    return convolutions, None if headless else classes


def write_weights(path: Path, convolutions: Sequence[Sequence[np.ndarray]]) -> None:
    body = b"".join(array.astype("<f4").tobytes() for arrays in convolutions for array in arrays)
    with atomic(path) as draft:
        draft.write_bytes(struct.pack("<3iQ", 0, 2, 5, 0) + body)
