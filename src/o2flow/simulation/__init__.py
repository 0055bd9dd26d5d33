"""Event generator and detector response, for the quick start and the tests."""
