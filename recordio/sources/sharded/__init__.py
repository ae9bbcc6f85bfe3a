"""What tar, TFRecord and Parquet share: many files as one run, each with an index found by scanning."""
