"""Thin adapters: messages in, one library call, messages out."""
