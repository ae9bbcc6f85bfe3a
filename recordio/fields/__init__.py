"""The types of field. Each says how it is stored, loaded, moved with its image, stacked and sent."""
