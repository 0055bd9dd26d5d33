"""What `o2flow-benchmark` times. its, tpc, ctf and transport are its jobs; the other modules are what they share."""
