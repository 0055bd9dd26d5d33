"""The names that O2 gives to the settings of the TPC's jobs."""

DEVICE_KEY = "GPU_global.deviceType"
FIELD_KEY = "GPU_global.solenoidBzNominalGPU"
TIME_KEY = "GPU_global.setMaxTimeBin"
OLD_TIME_KEY = "GPU_global.continuousMaxTimeBin"  # Its name until 2024.
NUMBER_KEY = "GPU_proc.deviceNum"
THREADS_KEY = "GPU_proc.ompThreads"
HOST_THREADS_KEY = "GPU_proc.nHostThreads"  # Its name since 2025.
STREAMS_KEY = "GPU_proc.nStreams"
POOL_KEY = "GPU_proc.forceMemoryPoolSize"
CUT_KEY = "GPU_global.overrideTPCTimeBinCur"  # O2 spells it so.
MODES_KEY = "GPU_rec_tpc.compressionTypeMask"

SYNC_SIGNAL_PATH = "TPC/Config/AltroSyncSignal"
