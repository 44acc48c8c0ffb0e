"""The streaming pipeline: frames flow from sources, through a classifier, to sinks."""
