"""Back ends (CUDA, HIP, CPU): kernel launch, scan, sort and the memory pool."""
