"""One click command per executable."""
