"""Classification of stills: in a detector's boxes, in their foreground regions, or in full."""

from collections.abc import Iterator, Sequence
from itertools import islice

from dualview.batch.detector_boxes import build_box_requests, build_detector_detections
from dualview.batch.locating import Regions, StillLocator
from dualview.batch.records import Detection, FileRequest, JobConfig, Observation, Scores
from dualview.classifier import Classifier
from dualview.errors import SourceError
from dualview.imaging.boxes import compute_detection_roi, normalize_box
from dualview.imaging.frames import wrap_lazy_image
from dualview.imaging.lazy_image import LazyImage
from dualview.inference.decision import OOD_ESCALATION_THRESHOLD
from dualview.inference.prediction import FrameRequest, Prediction, RoiRequest, SearchMode
from dualview.streaming.sources import SourceOptions


class StillProcessor:
    """Converts stills to observations."""

    def __init__(self, classifier: Classifier, config: JobConfig) -> None:
        self.classifier = classifier
        self.config = config
        # A GPU selects the crop on the device, so it needs the full-resolution frame.
        is_cpu = classifier.info.device == "cpu"
        options = SourceOptions(view_size=classifier.spec.max_input_size if is_cpu else None)
        self.locator = StillLocator(config.root, options)

    def observe_stills(self, requests: Sequence[FileRequest]) -> dict[str, Observation]:
        observations = {request.name: Observation() for request in requests}

        def select_stills() -> Iterator[tuple[FileRequest, Regions, LazyImage]]:
            for request, image, regions in self.locator.locate_stills(requests):
                if isinstance(image, SourceError):
                    observations[request.name] = Observation(error=image.reason)
                elif regions != [] or self.needs_full_frame_check(request):
                    yield request, regions, image

        stills = select_stills()
        while batch := list(islice(stills, self.classifier.batch_capacity)):
            observations.update(self.classify_batch(batch))
        return observations

    def needs_full_frame_check(self, request: FileRequest) -> bool:
        """Return whether to look for a subject that is also in the references, as on a nest."""
        return request.is_first_in_sequence and not self.classifier.closed_set

    def classify_batch(
        self, batch: Sequence[tuple[FileRequest, Regions, LazyImage]]
    ) -> dict[str, Observation]:
        frame_requests = [
            FrameRequest(wrap_lazy_image(image), self.select_rois(request, regions, image))
            for request, regions, image in batch
        ]
        try:
            predictions = iter(self.classifier.classify_rois(frame_requests))
        except SourceError as error:  # a large JPEG is decoded again if a crop needs more detail
            if len(batch) == 1:
                return {batch[0][0].name: Observation(error=error.reason)}
            return {
                name: observation
                for item in batch
                for name, observation in self.classify_batch([item]).items()
            }
        observations = {}
        for (request, regions, image), frame_request in zip(batch, frame_requests, strict=True):
            own_predictions = list(islice(predictions, len(frame_request.rois)))
            if self.config.detector and request.detector_entry:
                boxes = request.detector_entry.detections or []
                detections = build_detector_detections(self.config.detector, boxes, own_predictions)
            else:
                detections = build_detections(regions, own_predictions, image)
            observations[request.name] = Observation(detections=detections)
        return observations

    def select_rois(
        self, request: FileRequest, regions: Regions, image: LazyImage
    ) -> list[RoiRequest]:
        if self.config.detector and request.detector_entry:
            boxes = request.detector_entry.detections or []
            return build_box_requests(self.config.detector, boxes, image)
        size = image.width, image.height
        full_frame = self.classifier.spec.compute_global_box(*size)
        if regions is None:
            return [RoiRequest(full_frame, SearchMode.TILED)]
        rois = [RoiRequest(compute_detection_roi(region.box, *size)) for region in regions]
        if self.needs_full_frame_check(request):
            rois.append(RoiRequest(full_frame, max_escalation_distance=OOD_ESCALATION_THRESHOLD))
        return rois


def build_detections(
    regions: Regions, predictions: Sequence[Prediction], image: LazyImage
) -> list[Detection]:
    """Return a still's objects. `predictions` are for `regions`, then for any full-frame ROI."""
    pairs = [
        (region.box, prediction)
        for region, prediction in zip(regions or [], predictions, strict=False)
        # A closed-set model has no distance, so it cannot confirm a faint region.
        if region.is_distinct or (prediction.distance > 0 and prediction.in_distribution)
    ]
    if len(predictions) > len(regions or []):
        full_frame = predictions[-1]
        best_distance = min([OOD_ESCALATION_THRESHOLD, *(each.distance for _, each in pairs)])
        if regions is None or full_frame.global_distance < best_distance:
            box = normalize_box(full_frame.crop or full_frame.roi, image.width, image.height)
            pairs = [(box, full_frame)]
    return [Detection(bbox=box, scores=Scores.from_prediction(each)) for box, each in pairs]
