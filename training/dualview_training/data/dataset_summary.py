"""Logs the image counts and problems of a data set before training starts."""

import logging
from collections import Counter

from dualview.errors import DataError
from dualview.evaluation.class_metrics import format_name_list
from dualview_training.data.splits import Splits

log = logging.getLogger(__name__)
MAX_LISTED_CLASSES = 50
IMBALANCE_RATIO = 5  # of the largest class's image count to a minority class's
MIN_TRAINING_IMAGES = 10
MIN_VALIDATION_IMAGES = 3


def summarize_dataset(splits: Splits, list_all: bool, is_encoder_frozen: bool) -> None:
    """Log each class's image counts, and warn about imbalanced and small classes.

    Args:
        splits: The training and validation samples.
        list_all: Whether to list every class, rather than the `MAX_LISTED_CLASSES` smallest.
        is_encoder_frozen: Whether to skip the checks, as only the heads will be fitted.

    Raises:
        DataError: There are no validation images. The counts are logged first.
    """
    train_counts = Counter(sample.label for sample in splits.train)
    val_counts = Counter(sample.label for sample in splits.val)
    totals = len(splits.labels), len(splits.train), len(splits.val)
    log.info("%d classes, %d training and %d validation images", *totals)
    listed_labels = splits.labels
    if len(listed_labels) > MAX_LISTED_CLASSES and not list_all:
        log.info("the %d smallest classes; --check lists all", MAX_LISTED_CLASSES)
        listed_labels = sorted(listed_labels, key=train_counts.__getitem__)[:MAX_LISTED_CLASSES]
    log.info("%7s %5s  class", "train", "val")
    for label in listed_labels:
        log.info("%7d %5d  %s", train_counts[label], val_counts[label], label)
    if groups := {sample.group for sample in splits.train + splits.val} - {None}:
        log.info("%d groups, each in a single split", len(groups))
    if is_encoder_frozen:
        return  # the checkpoint's class statistics replace the missing images
    if not splits.val:
        raise DataError(
            "no images can be held out for validation: the data set has only one distinct image "
            "or one group per class"
        )
    present_labels = [label for label in splits.labels if train_counts[label]]
    largest_label, largest_count = train_counts.most_common(1)[0]
    if rare_labels := [
        label for label in present_labels if IMBALANCE_RATIO * train_counts[label] <= largest_count
    ]:
        log.warning(
            "imbalance: %s has %d or more times the images of %s; use mean recall, not top-1",
            *(largest_label, IMBALANCE_RATIO, format_name_list(rare_labels)),
        )
    if small_labels := [
        label for label in present_labels if train_counts[label] < MIN_TRAINING_IMAGES
    ]:
        log.warning(
            "under %d training images, too few to train reliably: %s",
            MIN_TRAINING_IMAGES,
            format_name_list(small_labels),
        )
    if unvalidated_labels := [
        label for label in present_labels if val_counts[label] < MIN_VALIDATION_IMAGES
    ]:
        log.warning(
            "under %d validation images, too few to measure recall: %s",
            *(MIN_VALIDATION_IMAGES, format_name_list(unvalidated_labels)),
        )
