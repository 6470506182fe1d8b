"""App, the workers, the synchronizer rank and the doorbell: the only door to MPI."""

from synchro.system import library

library.load()
