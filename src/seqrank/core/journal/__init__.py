"""The durable queue of live rows."""
