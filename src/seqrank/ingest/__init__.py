"""Reading, cleaning and validating logs."""
