"""Load shedding for live network streams: packet buffers, and a scheduler that decodes them."""
