"""Runs a merged workflow: one process for each device, from their start to the published output files."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from o2flow.errors import UserError
from o2flow.framework.configuration import Configuration
from o2flow.framework.device_process import DeviceProcess
from o2flow.framework.janitor import remove, remove_after_run, running_janitor
from o2flow.framework.launch import CONDITIONS_DEVICE, Launch
from o2flow.framework.log import log, start_driver_log
from o2flow.framework.segments import CREDITS, create_segment_files
from o2flow.framework.staging import publish
from o2flow.framework.summary import log_summary, log_verdict
from o2flow.framework.topology import Topology
from o2flow.framework.watch import Watch

_LONGEST_TEMPORARY_DIRECTORY = 80  # a socket's path has at most 107 bytes, and ours add up to 25


def run_workflow(topology: Topology, configuration: Configuration) -> int:
    """Return the exit code."""
    start_driver_log(configuration.severity)
    if configuration.ignored_keys:
        log.info("These keys have no meaning in o2flow and are ignored: %s", ", ".join(configuration.ignored_keys))
    watch = Watch()
    with ExitStack() as cleanup:
        devices = _start_devices(topology, configuration, cleanup)
        watch.until_all_have_ended(devices)
        return _conclude(devices, watch)


def _start_devices(topology: Topology, configuration: Configuration, cleanup: ExitStack) -> list[DeviceProcess]:
    specs = {spec.name: spec for spec in topology.devices}
    names = [CONDITIONS_DEVICE, *specs] if any(spec.conditions for spec in topology.devices) else list(specs)
    janitor_pipe = cleanup.enter_context(running_janitor())
    directory = cleanup.enter_context(_socket_directory(janitor_pipe))
    endpoints = {name: f"ipc://{directory}/{index}" for index, name in enumerate(names)}
    pools = {name: create_segment_files(f"o2flow:{configuration.session}:{name}", CREDITS) for name in names}
    devices = []
    for name in names:
        producers = [channel.producer for channel in topology.channels if channel.consumer == name]
        files = {owner: pools[owner] for owner in (name, *producers)}
        launch = partial(Launch, name, specs, topology.channels, configuration, endpoints, files, janitor_pipe)
        devices.append(DeviceProcess(launch))
        cleanup.callback(_clear_away, devices[-1])
        log.info("Starting %s on pid %d", name, devices[-1].pid)
    return devices


@contextmanager
def _socket_directory(janitor_pipe: int) -> Iterator[Path]:
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) > _LONGEST_TEMPORARY_DIRECTORY:
        parent = "/tmp"
    # Not mkdtemp: the janitor must know the name before the directory exists.
    directory = Path(parent, f"o2flow-{os.urandom(6).hex()}")
    remove_after_run(janitor_pipe, directory)
    directory.mkdir(mode=0o700)
    try:
        yield directory
    finally:
        remove(directory)


def _clear_away(device: DeviceProcess) -> None:
    device.kill()
    for output in device.staged:
        remove(Path(output.temporary))


def _conclude(devices: Sequence[DeviceProcess], watch: Watch) -> int:
    if all(device.exit_code == 0 for device in devices):
        log.info("Quitting")
    log_summary(devices)
    if exit_code := log_verdict(devices):
        return exit_code
    if watch.interruption:
        log.error("Interrupted by %s: no output file was written.", watch.interruption.name)
        return 128 + watch.interruption
    try:
        publish([output for device in devices for output in device.staged])
    except UserError as error:
        log.error("%s", error)
        return 1
    return 0
