"""ALICE O2-style workflows, with ITS vertexing and tracking on the GPU.

The supported interface is the commands, their files, `o2flow.dpl` and `o2flow.tracking`.
Every other module is private.
"""
