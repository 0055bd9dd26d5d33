"""Message headers and their encoding."""
