"""On-disk formats: checkpoints, bundles, and the model specification that both contain."""
