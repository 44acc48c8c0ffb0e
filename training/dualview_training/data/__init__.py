"""Dataset splits and batch loading."""
