"""Tuning parameters of motion detection."""

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator


class MotionConfig(BaseModel):
    """Parameters of `MotionMonitor` and its parts.

    Pixels are those of the downscaled frame. Levels are 8-bit intensities, 0 to 255.

    Raises:
        pydantic.ValidationError: A field is unknown or out of bounds.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True
    )

    # Downscaling
    frame_area_pixels: int = Field(
        default=240 * 135, ge=1, description="Area in pixels to which larger frames are downscaled."
    )

    # Background subtraction
    min_difference_levels: float = Field(
        default=9, gt=0, le=255, description="Minimum foreground threshold, in levels."
    )
    deviation_multiplier: float = Field(
        default=4,
        ge=0,
        description="Foreground threshold as a multiple of the pixel's mean deviation.",
    )
    tracked_threshold_factor: float = Field(
        default=0.6,
        gt=0,
        le=1,
        description="Factor on the threshold inside tracked boxes (hysteresis).",
    )
    shift_tolerance_pixels: float = Field(
        default=0.6,
        ge=0,
        le=1,
        description="Background displacement to ignore, such as of foliage, in pixels.",
    )
    background_time_constant_seconds: float = Field(
        default=3, gt=0, description="Time constant of the background's moving average, in seconds."
    )
    flicker_time_constant_seconds: float = Field(
        default=6,
        gt=0,
        description="Time constant with which a pixel's toggle count decays, in seconds.",
    )
    flicker_toggle_count: float = Field(
        default=5,
        gt=0,
        description="Number of recent foreground/background toggles at which a pixel is ignored "
        "as dynamic background, such as foliage or water.",
    )

    # Region extraction
    morphology_kernel_pixels: int = Field(
        default=7,
        ge=1,
        description="Diameter of the kernel that recovers thin parts and closes holes in the "
        "mask, in pixels. Must be odd.",
    )
    min_region_pixels: int = Field(
        default=20, ge=1, description="Minimum area of a region, in pixels."
    )
    max_region_count: int = Field(
        default=16, ge=1, description="Maximum number of regions per frame. The largest are kept."
    )
    ghost_edge_ratio: float = Field(
        default=1.3,
        gt=0,
        description="Ratio of background to frame gradient along a region's contour above which "
        "the region is a ghost.",
    )

    # Illumination compensation
    saturation_level: float = Field(
        default=245,
        gt=0,
        le=255,
        description="Level from which a background pixel counts as saturated.",
    )
    tone_band_count: int = Field(
        default=4,
        ge=1,
        le=256,
        description="Number of brightness quantiles that each get their own gain.",
    )
    local_gain_kernel_pixels: int = Field(
        default=17,
        ge=1,
        description="Side of the box filter that smooths the local gain, in pixels.",
    )
    min_local_gain: float = Field(
        default=0.6, gt=0, le=1, description="Lowest gain factor that is attributed to a shadow."
    )
    max_local_gain: float = Field(
        default=1.6, ge=1, description="Highest gain factor that is attributed to local light."
    )
    illumination_correlation: float = Field(
        default=0.9,
        ge=0,
        le=1,
        description="Correlation with the background above which a region is discarded as an "
        "illumination change.",
    )
    soft_edge_ratio: float = Field(
        default=0.5,
        ge=0,
        description="Step in log gain across a region's contour, relative to its mean log gain, "
        "below which the region is discarded as a beam of light.",
    )

    # Precipitation
    precipitation_component_count: float = Field(
        default=2.5,
        gt=0,
        description="Mean number of one-frame components per frame from which they are removed.",
    )
    max_transient_width_pixels: int = Field(
        default=11,
        ge=1,
        description="Width from which a one-frame component is kept, in pixels. Must be odd.",
    )

    # Camera shake and global changes
    max_shift_pixels: int = Field(
        default=10, ge=1, description="Camera displacement that is compensated, in pixels."
    )
    min_alignment_correlation: float = Field(
        default=0.4,
        gt=0,
        le=1,
        description="Correlation of fine detail from which two frames show the same view.",
    )
    scene_cut_fraction: float = Field(
        default=0.7,
        gt=0,
        le=1,
        description="Foreground fraction of the frame that is always a global change.",
    )
    widespread_change_fraction: float = Field(
        default=0.65,
        gt=0,
        le=1,
        description="Fraction of pixels that must change, before illumination is compensated, for "
        "the light or the view to have changed.",
    )
    global_change_spread: float = Field(
        default=0.35,
        gt=0,
        le=1,
        description="Fraction of the frame's cells with untracked foreground from which such a "
        "change invalidates the background.",
    )
    monochrome_levels: float = Field(
        default=5,
        ge=0,
        le=255,
        description="Difference between colour channels, in levels, below which a frame is "
        "monochrome.",
    )
    settle_seconds: float = Field(
        default=0.5,
        gt=0,
        description="Time without change after which an unstable view becomes the background, in "
        "seconds.",
    )

    # Cache
    cache_max_age_seconds: float = Field(
        default=0.35,
        ge=0,
        description="Maximum age of a reused detection, in seconds. It bounds how far the "
        "background lags behind the illumination and slow objects.",
    )
    cache_invalidation_pixels: int = Field(
        default=4,
        ge=1,
        description="Number of changed pixels, after erosion, that invalidates the cache.",
    )

    @field_validator("morphology_kernel_pixels", "max_transient_width_pixels")
    @classmethod
    def validate_odd_size(cls, size: int, info: ValidationInfo) -> int:
        if size % 2 == 0:  # an even kernel has no centre, so it would shift the mask
            raise ValueError(f"{info.field_name} must be odd, got {size}")
        return size
