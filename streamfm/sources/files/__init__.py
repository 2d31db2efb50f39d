"""Files and pipes as a source. Start at `source`, or at `formats` to add a format."""
