"""Labels for impressions."""
