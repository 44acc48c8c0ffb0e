"""The PyTorch network, its backbones and checkpoint loading. Importing its modules needs torch."""
