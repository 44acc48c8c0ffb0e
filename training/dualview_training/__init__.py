"""`dv-train`: fine-tunes a dual-view network, calibrates it and saves a checkpoint."""
