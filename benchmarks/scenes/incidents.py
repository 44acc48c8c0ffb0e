"""Generate short clips of outdoor incidents, and a whole day, with their expected visits."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.scenes import weather
from benchmarks.scenes.clips import Clip, ExpectedVisit, create_bird
from benchmarks.scenes.cutouts import Cutout
from benchmarks.scenes.videos import encode_video
from dualview.arrays import Pixels
from dualview.imaging.resample import resize

CLIP_SIZE = 960, 540
DAY_SIZE = 320, 180
BIRD_HEIGHT_RANGE = 0.22, 0.4  # the longer side, in frame heights
SMALL_BIRD_HEIGHT_RANGE = 0.12, 0.18
HOUR_SECONDS = 3600
BIRD_PERIOD_SECONDS = 360  # in the day


class ClipBuilder:
    """Adds random birds and effects to a `Clip`. Each `add_*` method is a kind of incident."""

    def __init__(
        self, background: Pixels, size: tuple[int, int], cutouts: Sequence[Cutout], seed: int
    ) -> None:
        self.clip = Clip(resize(background, *size))
        self.cutouts = cutouts
        self.rng = np.random.default_rng(seed)

    def place_bird(
        self,
        start: float,
        end: float,
        columns: tuple[float, float] = (0, 1),
        height_range: tuple[float, float] = BIRD_HEIGHT_RANGE,
    ) -> None:
        """Add a bird of another class than the last, between `columns` in frame widths."""
        clip, rng = self.clip, self.rng
        height, width = clip.background.shape[:2]
        last_labels = [bird.ground_truth["label"] for bird in clip.birds[-1:]]
        cutouts = [cutout for cutout in self.cutouts if cutout.label not in last_labels]
        bounds = round(columns[0] * width) + 8, 8, round(columns[1] * width) - 8, height - 8
        size = round(rng.uniform(*height_range) * height)
        cutout = cutouts[rng.integers(len(cutouts))]
        clip.birds.append(create_bird(cutout, size, bounds, (start, end), rng))

    def switch_to_infrared(self, start: float, end: float = math.inf) -> None:
        infrared = weather.create_infrared(self.rng)
        self.clip.effects.append(weather.limit_effect(infrared, start, end))
        self.clip.has_color = False

    def add_switch_before_birds(self) -> None:
        self.switch_to_infrared(2)
        self.place_bird(4, 6)
        self.place_bird(8.5, 10.5)

    def add_switch_during_visit(self) -> None:
        self.switch_to_infrared(*self.rng.permutation([(5, 99), (0, 5)])[0])
        self.place_bird(2, 10)

    def add_night_weather(self, create: Callable[[np.random.Generator], weather.Effect]) -> None:
        self.switch_to_infrared(0)
        self.clip.effects.append(create(self.rng))

    def add_bird_in_weather(self, create: Callable[[np.random.Generator], weather.Effect]) -> None:
        self.place_bird(4, 8)
        self.clip.effects.append(create(self.rng))

    def add_headlights(self) -> None:
        self.switch_to_infrared(0)
        self.clip.effects.append(lambda frame, _: weather.scale_brightness(frame, 0.35))
        self.clip.effects.append(weather.create_headlights(self.rng, 2, self.rng.uniform(5, 11)))

    def add_departure(self) -> None:
        self.clip.duration_seconds = 6
        self.place_bird(0, 1)

    def add_bright_start(self) -> None:
        self.clip.duration_seconds = 6
        self.place_bird(0, 6)
        excess, decay_seconds = self.rng.uniform((1, 0.2), (5, 0.6))
        self.clip.effects.append(
            lambda frame, time: weather.scale_brightness(
                frame, 1 + excess * math.exp(-time / decay_seconds)
            )
        )

    def add_pair(self, height_range: tuple[float, float] = BIRD_HEIGHT_RANGE) -> None:
        self.clip.duration_seconds = 6
        for columns in ((0, 0.45), (0.55, 1)):
            self.place_bird(0, 6, columns, height_range)

    def add_gusts(self) -> None:
        self.place_bird(2, 10)
        self.clip.effects.append(weather.create_shake(self.rng, [2, 5, 8]))

    def add_time_lapse(self) -> None:
        self.clip.duration_seconds = 5
        self.clip.has_flights = False
        for interval in ((1, 1), (2.2, 2.3), (3.5, 3.5)):
            self.place_bird(*interval)

    def add_slow_succession(self) -> None:
        """Add birds that replace each other between two frames."""
        self.clip.duration_seconds, self.clip.frame_rate = 26, 0.5
        self.clip.has_flights = False
        for start in (4, 10, 16):
            self.place_bird(start, start + 4, (0.3, 0.7))

    def add_day(self, hour_count: int) -> None:
        """Add a day from noon, compressed to `hour_count` hours, with a bird every few minutes."""
        clip, rng = self.clip, self.rng
        clip.duration_seconds, clip.frame_rate = hour_count * HOUR_SECONDS, 1
        hour = clip.duration_seconds / 24
        for start in range(0, clip.duration_seconds, BIRD_PERIOD_SECONDS):
            arrival = start + int(rng.integers(20, BIRD_PERIOD_SECONDS - 80))
            self.place_bird(arrival, arrival + int(rng.integers(4, 40)), height_range=(0.3, 0.5))

        def apply_daylight(frame: Pixels, time: float) -> Pixels:
            daylight = np.interp(time / hour, (5, 7, 17, 19), (1, 0.3, 0.3, 1))
            is_night = 7 <= time / hour < 17
            clouds = 1 + 0.12 * math.sin(time / 37) * math.sin(time / 290)
            return frame if is_night else weather.scale_brightness(frame, daylight * clouds)

        clip.effects.append(apply_daylight)
        self.switch_to_infrared(7 * hour, 17 * hour)
        for create, start_hour, end_hour in (
            (weather.create_rain, 2, 3),
            (weather.create_moth, 9, 9.5),
            (weather.create_rain, 11, 13),
            (weather.create_snow, 16.5, 17.5),
        ):
            clip.effects.append(
                weather.limit_effect(create(rng), start_hour * hour, end_hour * hour)
            )
        for start in rng.uniform(7 * hour, 17 * hour, hour_count):
            headlights = weather.create_headlights(rng, start, start + 8)
            clip.effects.append(weather.limit_effect(headlights, start, start + 8))
        for start in rng.uniform(0, 24 * hour, hour_count):
            clip.effects.append(
                weather.limit_effect(weather.create_shake(rng, [start]), start, start + 4)
            )

    def write_video(self, path: Path) -> None:
        height, width = self.clip.background.shape[:2]
        path.parent.mkdir(parents=True, exist_ok=True)
        encode_video(path, self.clip.render_frames(self.rng), (width, height), self.clip.frame_rate)


INCIDENTS: dict[str, Callable[[ClipBuilder], None]] = {
    "ir-switch/before": ClipBuilder.add_switch_before_birds,
    "ir-switch/during": ClipBuilder.add_switch_during_visit,
    "weather/rain": lambda builder: builder.add_night_weather(weather.create_rain),
    "weather/snow": lambda builder: builder.add_night_weather(weather.create_snow),
    "weather/moth": lambda builder: builder.add_night_weather(weather.create_moth),
    "weather/bird-rain": lambda builder: builder.add_bird_in_weather(weather.create_rain),
    "weather/bird-snow": lambda builder: builder.add_bird_in_weather(weather.create_snow),
    "headlights/beam": ClipBuilder.add_headlights,
    "first-frame/leaves": ClipBuilder.add_departure,
    "first-frame/bright": ClipBuilder.add_bright_start,
    "first-frame/pair": ClipBuilder.add_pair,
    "first-frame/small-pair": lambda builder: builder.add_pair(SMALL_BIRD_HEIGHT_RANGE),
    "shake/gusts": ClipBuilder.add_gusts,
    "time-lapse/single-frames": ClipBuilder.add_time_lapse,
    "time-lapse/succession": ClipBuilder.add_slow_succession,
}


def write_incidents(
    output_directory: Path, backgrounds: dict[str, Pixels], cutouts: Sequence[Cutout], seed: int
) -> None:
    """Write each kind of incident on each background, and then their `expected.json`."""
    expected: dict[str, list[ExpectedVisit]] = {}
    for kind, add_incident in INCIDENTS.items():
        for background_name, background in backgrounds.items():
            builder = ClipBuilder(background, CLIP_SIZE, cutouts, 1000 * seed + len(expected))
            add_incident(builder)
            name = f"{kind}-{background_name}.mp4"
            builder.write_video(output_directory / name)
            expected[name] = builder.clip.list_expected_visits()
    (output_directory / "expected.json").write_text(json.dumps(expected))


def write_day(
    path: Path, background: Pixels, cutouts: Sequence[Cutout], seed: int, hour_count: int = 24
) -> None:
    """Write the day's video, and its expected visits as a JSON file of the same name."""
    builder = ClipBuilder(background, DAY_SIZE, cutouts, seed)
    builder.add_day(hour_count)
    builder.write_video(path)
    path.with_suffix(".json").write_text(json.dumps(builder.clip.list_expected_visits()))
