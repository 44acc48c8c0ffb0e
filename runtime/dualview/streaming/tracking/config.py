"""Tuning parameters of object tracking."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, model_validator

from dualview.inference.decision import OOD_THRESHOLD


class TrackingConfig(BaseModel):
    """Parameters of association, inference scheduling and visit reporting.

    Pixels are those of the downscaled frame. Levels are 8-bit intensities, 0 to 255. A box length
    is the longer side of a box. Energy is `MotionRegion.energy`, in levels times pixels. OOD
    means out of distribution.

    Raises:
        pydantic.ValidationError: A field is unknown, out of bounds or inconsistent with another.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True
    )

    # Association
    fragment_gap_ratio: float = Field(
        default=0.25,
        ge=0,
        description="Maximum gap between two regions that are merged, in box lengths.",
    )
    tracked_fragment_gap_ratio: float = Field(
        default=0.6,
        ge=0,
        description="Maximum gap, in box lengths, if both regions overlap the same object.",
    )
    independent_min_frame_count: int = Field(
        default=3,
        ge=1,
        description="Number of frames that two tracks each need to count as separate objects.",
    )
    independent_start_gap_seconds: float = Field(
        default=0.35,
        ge=0,
        description="Difference in start time, in seconds, above which two tracks count as "
        "separate objects.",
    )
    max_split_overlap_fraction: float = Field(
        default=0.7,
        gt=0,
        le=1,
        description="Fraction of a track's part of a shared region that another track's part may "
        "cover, for the region to be split between them.",
    )
    min_match_area_fraction: float = Field(
        default=0.05,
        ge=0,
        le=1,
        description="Fraction of a track's peak area below which a region is not matched by "
        "overlap.",
    )
    peak_area_time_constant_seconds: float = Field(
        default=5,
        gt=0,
        description="Time constant with which a track's peak area decays, in seconds.",
    )
    max_jump_seconds: float = Field(
        default=0.25,
        ge=0,
        description="Time since its last match, in seconds, within which a track can match a "
        "region that it does not overlap (a jump).",
    )
    max_jump_pixels_per_second: float = Field(
        default=1200, gt=0, description="Maximum speed of a jump, in pixels per second."
    )
    max_jump_pixels: float = Field(
        default=120,
        gt=0,
        description="Maximum length of a jump, in pixels. Only a prediction continues a track "
        "further.",
    )
    max_jump_color_levels: float = Field(
        default=60,
        gt=0,
        le=255,
        description="Maximum change of any mean colour channel in a jump, in levels.",
    )
    max_jump_area_ratio: float = Field(
        default=4, gt=1, description="Maximum factor by which the area changes in a jump."
    )
    stationary_displacement_ratio: float = Field(
        default=0.2,
        ge=0,
        description="Maximum displacement per frame of a stationary track, in box lengths.",
    )
    rest_radius_ratio: float = Field(
        default=0.25,
        ge=0,
        description="Distance from its resting position, in box lengths, within which an object "
        "counts as idle.",
    )
    max_growth_ratio: float = Field(
        default=8,
        gt=1,
        description="Maximum factor by which the area of a track that is not yet persistent grows "
        "in one match.",
    )
    min_class_overlap: float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="Bhattacharyya coefficient from which two predictions may be of one object.",
    )

    # Track lifetime
    max_object_count: int = Field(
        default=16, ge=1, description="Maximum number of tracked objects per source."
    )
    track_timeout_seconds: float = Field(
        default=1,
        ge=0,
        description="Time without a match after which a track is removed, in seconds.",
    )
    idle_timeout_seconds: float = Field(
        default=600,
        ge=0,
        description="Time without movement after which an object of no known class is merged into "
        "the background, in seconds.",
    )
    low_energy_idle_timeout_seconds: float = Field(
        default=2,
        ge=0,
        description="Idle timeout of an object below min_object_energy, in seconds.",
    )
    large_object_fraction: float = Field(
        default=0.4,
        gt=0,
        le=1,
        description="Fraction of the frame above which an object's box is large, and hides others.",
    )
    large_idle_timeout_seconds: float = Field(
        default=10,
        ge=0,
        description="Idle timeout of a large object of no known class, in seconds.",
    )
    lost_timeout_seconds: float = Field(
        default=30,
        ge=0,
        description="Time after which an object that is neither recognised nor looks the same is "
        "merged into the background, in seconds.",
    )
    max_recovery_seconds: float = Field(
        default=5,
        ge=0,
        description="Time for which objects await re-identification while the view is unstable, "
        "in seconds.",
    )
    search_delay_seconds: float = Field(
        default=0.5,
        ge=0,
        description="Time from the last change of illumination to the search of the frame, in "
        "seconds.",
    )

    # State transitions
    single_prediction_confidence: float = Field(
        default=0.95,
        ge=0,
        le=1,
        description="Probability at which one in-distribution prediction settles the class.",
    )
    mean_prediction_confidence: float = Field(
        default=0.8,
        ge=0,
        le=1,
        description="Mean probability at which several predictions settle the class.",
    )
    max_initial_prediction_count: int = Field(
        default=4,
        ge=1,
        description="Number of predictions after which the class is settled at any confidence.",
    )
    ood_confirmation_count: int = Field(
        default=2,
        ge=1,
        description="Number of consecutive OOD predictions that confirms an object as OOD or lost.",
    )
    prediction_window_count: int = Field(
        default=8,
        ge=1,
        description="Maximum weight of the mean prediction against a new one, in predictions.",
    )

    # Inference scheduling
    max_objects_per_frame: int = Field(
        default=4, ge=1, description="Maximum number of objects classified in one frame."
    )
    first_inference_frame_count: int = Field(
        default=4,
        ge=1,
        description="Track length, in frames, at which a moving object is first classified.",
    )
    slow_source_interval_seconds: float = Field(
        default=0.35,
        ge=0,
        description="Frame interval, in seconds, from which a different object may take over a "
        "track between two frames.",
    )
    inference_interval_seconds: float = Field(
        default=0.2,
        ge=0,
        description="Interval between inferences while an object is unsettled, in seconds.",
    )
    initial_backoff_seconds: float = Field(
        default=0.5,
        gt=0,
        description="Initial delay before a settled object that changed is reclassified, in "
        "seconds. It doubles with each reclassification.",
    )
    max_backoff_seconds: float = Field(
        default=8, gt=0, description="Upper bound of that delay, in seconds."
    )
    reclassification_interval_seconds: float = Field(
        default=30,
        gt=0,
        description="Interval between inferences on an unchanged settled object, in seconds.",
    )
    area_growth_ratio: float = Field(
        default=1.6, ge=1, description="Factor of area growth that triggers reclassification."
    )
    faded_energy_fraction: float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="Fraction of the energy at the last in-distribution prediction below which an "
        "object has faded.",
    )
    appearance_side_pixels: int = Field(
        default=12,
        ge=1,
        description="Side of the patch that forms the appearance descriptor, in pixels.",
    )
    min_appearance_similarity: float = Field(
        default=0.6,
        ge=-1,
        le=1,
        description="Cosine similarity of descriptors below which the appearance has changed.",
    )
    min_anchored_similarity: float = Field(
        default=0.75,
        ge=-1,
        le=1,
        description="The same limit for an anchored track, whose departure motion detection "
        "cannot show.",
    )
    max_anchored_foreground_fraction: float = Field(
        default=0.15,
        ge=0,
        le=1,
        description="Foreground fraction of an anchored box above which its object may have left.",
    )
    context_scales: tuple[Annotated[float, Field(ge=1)], ...] = Field(
        default=(1.25, 1.05, 1.5, 1.15),
        min_length=1,
        description="Factors by which successive inferences expand the box. Varying the crop "
        "decorrelates their errors.",
    )

    # Reporting of OOD objects: these filter out leaves, raindrops, reflections and codec artefacts
    min_ood_seconds: float = Field(
        default=0.7,
        ge=0,
        description="Duration of steady matches before an OOD object is reported, in seconds.",
    )
    min_steady_match_count: int = Field(
        default=2,
        ge=1,
        description="Number of steady matches before an OOD object is reported.",
    )
    min_coherent_iou: float = Field(
        default=0.3,
        ge=0,
        le=1,
        description="IoU with the previous box that a coherent match needs.",
    )
    max_steady_speed: float = Field(
        default=4,
        gt=0,
        description="Maximum speed of a steady match, in object sizes per second.",
    )
    clutter_window_seconds: float = Field(
        default=20,
        ge=0,
        description="Time for which a track that ended without a visit counts as clutter, in "
        "seconds.",
    )
    salient_area_ratio: float = Field(
        default=1.5,
        ge=1,
        description="Factor by which a salient object is larger than the clutter.",
    )
    clutter_persistence_factor: float = Field(
        default=2,
        ge=1,
        description="Factor on the steady matches that an object needs if it is not salient.",
    )
    min_crossing_pixels: int = Field(
        default=400,
        ge=0,
        description="Area from which a fast OOD object is reported for crossing the frame, in "
        "pixels.",
    )
    min_crossing_ood_seconds: float = Field(
        default=0.4,
        ge=0,
        description="Duration of coherent matches, in seconds, that suffices if it crosses.",
    )
    crossing_path_ratio: float = Field(
        default=2,
        ge=0,
        description="Path length above which an object crosses the frame, in box lengths.",
    )
    min_object_energy: float = Field(
        default=2000,
        ge=0,
        description="Energy below which an object of no known class is not reported.",
    )
    artifact_contrast_levels: float = Field(
        default=20,
        ge=0,
        le=255,
        description="Mean difference from the background, in levels, below which a region that "
        "has moved less than a box length is a compression artefact.",
    )

    # Full-frame classification
    full_frame_refresh_seconds: float = Field(
        default=5, gt=0, description="Maximum age of the cached full-frame prediction, in seconds."
    )
    full_frame_difference_levels: float = Field(
        default=12,
        ge=0,
        le=255,
        description="Difference above which a pixel has changed, in levels. Illumination is not "
        "compensated, since it may determine the class.",
    )
    full_frame_large_change_fraction: float = Field(
        default=0.01,
        gt=0,
        le=1,
        description="Changed fraction of the frame that triggers inference immediately.",
    )
    full_frame_small_change_pixels: int = Field(
        default=4,
        ge=1,
        description="Number of changed pixels that triggers rate-limited inference.",
    )
    full_frame_small_change_frame_count: int = Field(
        default=3,
        ge=1,
        description="Minimum interval between those rate-limited inferences, in frames.",
    )
    full_frame_distance_margin: float = Field(
        default=0.02,
        ge=0,
        description="OOD distance by which a crop must be below the full frame to show that the "
        "model classifies objects.",
    )
    max_scene_class_count: int = Field(
        default=16,
        ge=0,
        description="Number of classes above which a closed-set model is assumed to classify "
        "objects.",
    )
    suppressed_distance: float = Field(
        default=2,
        gt=OOD_THRESHOLD,
        description="OOD distance assigned to a prediction to mark it as unknown. It is finite "
        "because smoothing averages it.",
    )

    # Load shedding
    min_rest_seconds: float = Field(
        default=4,
        ge=0,
        description="Time without movement after which a settled object no longer keeps its "
        "camera active, in seconds.",
    )

    # Visits
    min_frame_label_seconds: float = Field(
        default=0.5,
        ge=0,
        description="Time that a full-frame label must persist to start a visit, in seconds.",
    )
    min_frame_label_confidence: float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="Probability needed to change the full-frame label. A closed-set model "
        "assigns some class to any background.",
    )
    snapshot_improvement_ratio: float = Field(
        default=1.05,
        ge=1,
        description="Factor by which a frame's score must exceed the snapshot's to replace it. At "
        "1, most frames would be copied.",
    )

    @model_validator(mode="after")
    def validate_field_order(self) -> "TrackingConfig":
        for lower_name, upper_name in (
            ("fragment_gap_ratio", "tracked_fragment_gap_ratio"),
            ("low_energy_idle_timeout_seconds", "idle_timeout_seconds"),
            ("mean_prediction_confidence", "single_prediction_confidence"),
            ("initial_backoff_seconds", "max_backoff_seconds"),
            ("min_crossing_ood_seconds", "min_ood_seconds"),
        ):
            lower, upper = getattr(self, lower_name), getattr(self, upper_name)
            if lower > upper:
                raise ValueError(f"{lower_name}={lower} must not exceed {upper_name}={upper}")
        return self
