"""The track model: states, fields, material, propagation and the Kalman filter, for kernels and for arrays."""
