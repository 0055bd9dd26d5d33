"""The process of one device: `python -m o2flow.framework.device_main --id NAME`, with its Launch on stdin."""

import faulthandler
import json
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from o2flow.errors import UserError
from o2flow.framework.common_options import SEVERITY
from o2flow.framework.conditions import ConditionsServer
from o2flow.framework.device_loop import ProcessorLoop, SourceLoop
from o2flow.framework.launch import CONDITIONS_DEVICE, Launch
from o2flow.framework.log import log, start_device_log
from o2flow.framework.mailbox import Mailbox
from o2flow.framework.plain_data import rebuild
from o2flow.framework.reports import Finished, send_report


def main() -> None:
    faulthandler.enable()
    launch = rebuild(Launch, json.load(sys.stdin))
    own_options = launch.configuration.device_options.get(launch.name, {})
    start_device_log(str(own_options.get(SEVERITY.name, launch.configuration.severity)))
    _keep_descriptors_from_subprocesses(launch)
    with _exit_on_failure(launch, "Exception caught while in Init: {}. Exiting with 1."):
        mailbox = Mailbox(launch.name, launch.endpoints)
        loop = _make_loop(launch, mailbox)
    with _exit_on_failure(launch, "Exception while running: {}. Rethrowing."):
        loop.run()
        mailbox.close()
    send_report(launch.report_pipe, Finished())


def _keep_descriptors_from_subprocesses(launch: Launch) -> None:
    for descriptor in launch.inherited_descriptors:
        os.set_inheritable(descriptor, False)


def _make_loop(launch: Launch, mailbox: Mailbox) -> ConditionsServer | ProcessorLoop | SourceLoop:
    if launch.name == CONDITIONS_DEVICE:
        return ConditionsServer(launch, mailbox)
    return ProcessorLoop(launch, mailbox) if launch.devices[launch.name].inputs else SourceLoop(launch, mailbox)


@contextmanager
def _exit_on_failure(launch: Launch, error_line: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        log.fatal("%s", error)
    except BaseException as error:
        what = f"{type(error).__name__}: {error}"
        log.error("%s", error_line.format(what))
        log.fatal(
            "Unhandled o2::framework::runtime_error reached the top of main of %s, device shutting down. Reason: %s",
            launch.name,
            what,
        )
        traceback.print_exc()
    else:
        return
    os._exit(1)  # a normal exit would wait for unsent messages and for the device's threads


if __name__ == "__main__":
    main()
