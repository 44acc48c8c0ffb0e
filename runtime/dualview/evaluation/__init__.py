"""Evaluation of a model on labelled images, through the deployed inference path."""
