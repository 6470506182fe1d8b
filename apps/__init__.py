"""Complete applications built on the public API."""
