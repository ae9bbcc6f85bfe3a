"""`recordio demo`: sample data that is drawn on the spot, and a small network that learns from it."""
