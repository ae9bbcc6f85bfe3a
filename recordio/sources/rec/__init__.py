"""`.rec` files as a source, and the formats of their payloads."""
