"""Augmentation transforms, and the policy that selects them."""
