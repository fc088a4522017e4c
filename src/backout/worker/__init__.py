"""The worker process: its Temporal worker, its local socket and the embedded server."""
