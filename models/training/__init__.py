"""Trains a model: a `Dataset` and the model's settings go in, and a bundle comes out.

Read train_bundle.py first. It calls trainer.py, which loops over the epochs and runs train_step.py on each
batch from dataloader.py.
"""
