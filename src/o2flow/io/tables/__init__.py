"""Tables of numbers in CSV and Parquet."""
