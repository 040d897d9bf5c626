"""PyTorch layers that the models share. They take codes or tensors, and return tensors.

Read embeddings.py first. blocks.py has the activations, MLPs and attention layers.
"""
