"""`dv-batch`: resumable classification of directories of camera-trap stills and clips."""
