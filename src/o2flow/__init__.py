"""ALICE O2-style workflows, with ITS vertexing and tracking on the GPU.

The supported interface is the commands and their files. Every module below this package is private.
"""
