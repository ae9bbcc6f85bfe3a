"""Where samples come from: one interface, and a source for each kind of container."""
