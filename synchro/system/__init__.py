"""What synchronizers of either level, and launchers, need from the operating system."""
