"""Running a step by name."""
