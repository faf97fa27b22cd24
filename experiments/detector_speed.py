"""Frames a second of a compiled detector: python experiments/detector_speed.py MODEL PICTURES [INPUT_PX]

It times 1280 × 720 frames made from the pictures: in memory (resizing, network, decoding and NMS), then as a video
through `detect`. INPUT_PX, 416 unless given, replaces the model's own input size.
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import cv2

import lizardseg
from lizardseg.imagery import find_images, read_picture
from lizardseg.machine import cores
from lizardseg.predict.detecting import BoxSearcher

SIZE, PICTURES, REPEATS = (1280, 720), 30, 8

if __name__ == "__main__":
    model, side = lizardseg.load_model(sys.argv[1], "detector"), int((sys.argv[3:] or [416])[0])
    section = {**model.config["detector"], "input_px": side, "view": "whole"}
    model = replace(model, config={**model.config, "detector": section})
    frames = [
        cv2.resize(read_picture(path), SIZE) for path in find_images([sys.argv[2]])[:PICTURES] for _ in range(REPEATS)
    ]
    print(f"{section['backbone']} at {side} × {side} px, {model.precision['first']}, cores: {cores()}")
    searcher = BoxSearcher(model)
    with ThreadPoolExecutor(cores()) as threads:
        list(threads.map(searcher.frame, frames[:REPEATS]))
        began = time.monotonic()
        boxes = sum(map(len, threads.map(searcher.frame, frames)))
        print(f"in memory: {len(frames) / (time.monotonic() - began):.1f} frames a second ({boxes} boxes)")
    with tempfile.TemporaryDirectory() as folder:
        video = Path(folder, "video.mp4")
        writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"mp4v"), 30, SIZE)
        for rgb in frames:
            writer.write(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))
        writer.release()
        for draw, name in ((False, "video to a table"), (True, "video to a table and a video")):
            seen = lizardseg.detect(video, model, Path(folder, name), draw=draw)
            print(f"{name}: {len(frames) / seen.seconds:.1f} frames a second, loading included")
