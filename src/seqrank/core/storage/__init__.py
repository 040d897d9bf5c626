"""Access to disks, S3, SQLite and Redis."""
