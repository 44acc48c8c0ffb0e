"""Print label changes on several cameras: python samples/rtsp_cameras.py URL [URL...]"""

import sys

import dualview

last_labels: dict[str | None, str | None] = {}

with dualview.load() as classifier:
    for result in classifier.stream(sys.argv[1:], smooth=0.5, min_confidence=0.3):
        if result.source not in last_labels or last_labels[result.source] != result.label:
            last_labels[result.source] = result.label
            print(result.source, result.label or "(nothing)", flush=True)
