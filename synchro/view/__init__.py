"""Shows what a run is doing or did: in the terminal, as a page, or as a trace. It reads only the run's folder."""
