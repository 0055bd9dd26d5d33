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

# Only the tracker reads these.
UNIFORM_FIELD_KEY = "GPU_global.constBz"
DROP_KEY = "GPU_proc.ignoreNonFatalGPUErrors"
MAX_Q2PT_KEY = "GPU_rec.maxTrackQPtB5"
MIN_CLUSTERS_KEY = "GPU_rec_tpc.minNClustersFinalTrack"
PID_KEY = "GPU_rec_tpc.enablePID"
TRUNCATION_KEYS = ("GPU_rec_tpc.dEdxTruncLow", "GPU_rec_tpc.dEdxTruncHigh")
TRACKING_KEYS = {*TRUNCATION_KEYS, UNIFORM_FIELD_KEY, DROP_KEY, MAX_Q2PT_KEY, MIN_CLUSTERS_KEY, PID_KEY}

NOMINAL_BZ, NOMINAL_CURRENT = 5.00668, 30_000  # kG and A, by which these keys scale

SYNC_SIGNAL_PATH = "TPC/Config/AltroSyncSignal"
