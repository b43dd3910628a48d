"""What every layer may use: the table of slots, devices, files and optional dependencies."""
