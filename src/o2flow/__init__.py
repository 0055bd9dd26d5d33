"""ALICE O2-style workflows, with ITS vertexing and tracking on the GPU.

The supported interface is the commands, their files, and `o2flow.dpl`. Every other module is private.
"""
