"""The names that O2 gives to the settings of the TPC's jobs."""

DEVICE_KEY = "GPU_global.deviceType"
FIELD_KEY = "GPU_global.solenoidBzNominalGPU"
TIME_KEY = "GPU_global.setMaxTimeBin"
NUMBER_KEY = "GPU_proc.deviceNum"
THREADS_KEY = "GPU_proc.ompThreads"
POOL_KEY = "GPU_proc.forceMemoryPoolSize"
MODES_KEY = "GPU_rec_tpc.compressionTypeMask"
