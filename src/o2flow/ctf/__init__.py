"""CTF files, in which ALICE stores its timeframes: the entropy codec, the columns of ITS and TPC, and the container."""
