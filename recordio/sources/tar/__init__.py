"""WebDataset, and archives of class folders."""
