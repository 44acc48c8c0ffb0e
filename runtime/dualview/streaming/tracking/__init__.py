"""Object tracking: classifies the regions that move, and reports each object as a visit."""
