"""Time reading labels at two sizes: `python -m experiments.time_labels [FORMAT...]`. Ten animals an image; Linux."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.labels.label_writers import mosaic, picture, save

READ = """
import sys, time
from lizardseg.labels import read_labels
start = time.process_time()
count = sum(len(image.annotations) for image in read_labels(sys.argv[1], sys.argv[2]).images)
peak_kb = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
print(f"{count:,} | {time.process_time() - start:.2f} s | {peak_kb // 1024} MB")
"""


def write(format: str, folder: Path, count: int) -> None:
    boxes = [(image, x) for image in range(count) for x in range(10)]
    if format == "coco":
        images = [{"id": n, "file_name": f"{n}.png", "width": 80, "height": 60} for n in range(count)]
        notes = [{"image_id": image, "category_id": 1, "bbox": [x, 5, 20, 20]} for image, x in boxes]
        save(folder / "labels.json", {"images": images, "annotations": notes})
    elif format == "table":
        rows = "".join(f"{image}.png,{x},5,30,30,seal\n" for image, x in boxes)
        save(folder / "labels.csv", "image,xmin,ymin,xmax,ymax,label\n" + rows)
    elif format == "geojson":
        places = ([500_000 + image / count / 2, 3_999_999.9 - x / 100] for image, x in boxes)
        features = [{"geometry": {"type": "Point", "coordinates": xy}} for xy in places]
        save(folder / "labels.geojson", {"type": "FeatureCollection", "features": features})
    elif format == "yolo":
        for image in range(count):
            save(folder / f"{image}.txt", "".join(f"0 0.5{x} 0.5 0.1 0.1\n" for x in range(10)))
    else:
        box = "<object><bndbox><xmin>{}</xmin><ymin>5</ymin><xmax>30</xmax><ymax>30</ymax></bndbox></object>"
        for image in range(count):
            save(folder / f"{image}.xml", f"<annotation>{''.join(map(box.format, range(10)))}</annotation>")


if __name__ == "__main__":
    for count in (2_000, 20_000):
        with tempfile.TemporaryDirectory() as scratch:
            first = picture(Path(scratch, "images/0.png"))
            for number in range(1, count):
                os.link(first, first.with_stem(str(number)))
            for format in sys.argv[1:] or ("coco", "table", "geojson", "yolo", "voc"):
                write(format, Path(scratch, format), count)
                images = mosaic(Path(scratch, "site.tif")) if format == "geojson" else first.parent
                print(f"{format} | ", end="", flush=True)
                subprocess.run([sys.executable, "-c", READ, Path(scratch, format), images], check=True)
