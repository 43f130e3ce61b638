"""Pages, the HTTP API and metrics."""
