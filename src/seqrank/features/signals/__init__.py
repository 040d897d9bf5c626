"""A model's inputs."""
