"""The web server: the live page, the profile editor, the HTTP API and Prometheus metrics."""
