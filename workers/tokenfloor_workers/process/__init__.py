"""The worker process: an RQ worker that plays many conversations on one event loop."""
