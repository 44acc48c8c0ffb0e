"""Classify frames in an OpenCV capture loop: python samples/camera_loop.py [INDEX or VIDEO]"""

import sys

import cv2

import dualview

source = sys.argv[1] if len(sys.argv) > 1 else "0"
capture = cv2.VideoCapture(int(source) if source.isdecimal() else source)
if not capture.isOpened():
    sys.exit(f"cannot open {source}")

with dualview.load() as classifier:
    while (frame := capture.read()[1]) is not None:
        result = classifier(frame)
        print(result.label, f"{result.confidence:.0%}", result.box, flush=True)
