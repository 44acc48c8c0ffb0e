"""Camera-trap files and `dv-batch` results, for tests and benchmarks."""

import csv
import json
from datetime import datetime, timedelta
from pathlib import Path

from PIL import ExifTags, Image

from dualview_testing.fake_backend import draw_background, draw_discs

START_TIME = datetime(2026, 5, 4, 6, 0)
BACKGROUND = draw_background(240, 140)


def write_still(path, bgr, time=None, **exif_tags):
    """Write a JPEG whose EXIF has the capture time `time`, and `exif_tags` by name."""
    exif = Image.Exif()
    if time:
        exif_tags["DateTimeOriginal"] = time.strftime("%Y:%m:%d %H:%M:%S")
    exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in exif_tags.items()}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(bgr[..., ::-1]).save(path, "JPEG", quality=85, exif=exif)


def write_burst(directory, hour, discs):
    """Write `HOUR-INDEX.jpg` for each of `discs`, one second apart. None is an empty frame."""
    for index, disc in enumerate(discs):
        frame = draw_discs(BACKGROUND, *([disc] if disc else []))
        time = START_TIME + timedelta(hours=hour, seconds=index)
        write_still(Path(directory, f"{hour:02}-{index}.jpg"), frame, time)


def write_detections(path, boxes_by_name):
    """Write MegaDetector's JSON. A box is (category, confidence, bbox); a string is a failure."""
    images = [
        {"file": name, "failure": boxes}
        if isinstance(boxes, str)
        else {
            "file": name,
            "detections": [
                dict(zip(("category", "conf", "bbox", "frame_number"), box, strict=False))
                for box in boxes
            ],
        }
        for name, boxes in boxes_by_name.items()
    ]
    categories = {"1": "animal", "2": "person", "3": "vehicle"}
    Path(path).write_text(json.dumps({"images": images, "detection_categories": categories}))


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_clip(path, frames, **metadata):
    """Write BGR `frames` as H.264 at 5 frames per second, with the container's `metadata`."""
    import av

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        container.metadata.update(metadata)
        stream = container.add_stream("libx264", 5, {"preset": "ultrafast", "crf": "15"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "bgr24")))
        container.mux(stream.encode(None))
