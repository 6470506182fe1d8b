"""Steer MPI programs by their global state."""
