"""TPC compressed clusters: the decoder, the encoder and their files."""
