"""The HTTP server: the Jev API, the abmind sidecar and the playground. Needs the `serve` extra."""
