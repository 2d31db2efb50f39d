"""Files and pipes as a source. `source` reads them in turn, and `formats` lists the formats and tells them apart."""
