"""The HTML report: `data` prepares plain values, and the scripts in `assets` draw them. Loaded on first use."""
