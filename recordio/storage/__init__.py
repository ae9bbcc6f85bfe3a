"""Files, object stores, the cache, locks and budgets: all that differs by system. Knows no records."""
