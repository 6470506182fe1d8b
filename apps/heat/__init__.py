"""Heat flow in a plate, by halo exchange: `synchro run -n 2 -m synchro.apps.heat --help`."""
