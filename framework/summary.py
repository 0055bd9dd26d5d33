"""O2's crash report, run summary and exit code. Scripts grep for these lines, so their wording is fixed."""

import signal
from collections.abc import Sequence

from o2flow.framework.device_process import DeviceProcess
from o2flow.framework.log import log


def log_crash(device: DeviceProcess) -> None:
    if device.status is not None and device.status < 0:
        cause = signal.strsignal(-device.status)
        how = f"was killed abnormally with {cause} and exited code was set to {device.exit_code}"
    else:
        how = f"did not exit correctly however it's not clear why. Exit code forced to {device.exit_code}"
    log.error("Workflow crashed - PID %d (%s) %s.", device.pid, device.name, how)


def log_summary(devices: Sequence[DeviceProcess]) -> None:
    log.info("## Processes completed. Run summary:")
    log.info("### Devices started: %d", len(devices))
    for device in devices:
        line = f" - Device {device.name}: pid {device.pid} (exit {device.exit_code})"
        if device.has_crashed:
            log.error("%s", line)
            for which, error_line in zip(("First", "Last"), device.error_lines, strict=False):
                log.info("   - %s error: %s", which, error_line)
        else:
            log.info("%s%s", line, ", stopped by the driver" if device.was_stopped else "")


def log_verdict(devices: Sequence[DeviceProcess]) -> int:
    """Blame the first device that failed by itself, and return the exit code."""
    for device in devices:
        subject = f"SEVERE: Device {device.name} ({device.pid})"
        if device.first_fatal is not None:
            log.error("%s had at least one message above severity 5: %s", subject, device.first_fatal)
            return 1
        if device.has_crashed:
            log.error("%s returned with %d", subject, device.exit_code)
            return device.exit_code
    return 0
