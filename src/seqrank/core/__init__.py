"""Config, errors, the event schema and storage."""
