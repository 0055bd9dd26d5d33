"""The process of one device: `python -m o2flow.framework.runtime.main --id ID`, with its Launch on stdin."""

import errno
import gc
import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from threading import Thread

import msgspec

from o2flow.errors import UserError
from o2flow.framework.declaring.common_options import SEVERITY
from o2flow.framework.log import log, start_device_log
from o2flow.framework.planning.topology import CONDITIONS_DEVICE
from o2flow.framework.processes.board import Phase, State
from o2flow.framework.processes.janitor import use_janitor
from o2flow.framework.processes.launch import Launch
from o2flow.framework.processes.parent_death import die_with_parent
from o2flow.framework.processes.reports import Failed, Finished, Ready, send_report
from o2flow.framework.runtime.mailbox import Mailbox
from o2flow.framework.runtime.signals import handle_signals
from o2flow.framework.runtime.staging import last_output, with_final_names

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LONGEST_MESSAGE = 10_000


def main() -> None:
    die_with_parent(os.getppid())  # which may be a --child-driver
    launch = msgspec.convert(json.load(sys.stdin), Launch)
    start_device_log(str(launch.plan.configuration.device_options[launch.seat.device][SEVERITY.name]))
    use_janitor(launch.janitor_pipe)
    for descriptor in launch.inherited_descriptors:
        os.set_inheritable(descriptor, False)
    with _exit_on_failure(launch, "Exception caught while in Init: {}. Exiting with 1."):
        mailbox = Mailbox(launch)
        handle_signals(mailbox.board)
        mailbox.row.pid = os.getpid()
        if launch.id != CONDITIONS_DEVICE and (prelude := launch.spec.prelude):
            Thread(target=resolve_name(prelude), args=(launch.seat.lane,), daemon=True).start()
        gc.disable()  # imports make many objects and no garbage
        run, settle = _start(launch, mailbox)
        gc.enable()
        send_report(launch.report_pipe, Ready())
    with _exit_on_failure(launch, "Exception while running: {}. Rethrowing."):
        run()
        mailbox.row.enter(State.IDLE)
        send_report(launch.report_pipe, Finished(outlasts_publishing=bool(settle)))
        # A peer that is restarted may yet need something again.
        last_phase = Phase.PUBLISHED if settle else Phase.QUITTING
        mailbox.serve_until(lambda: mailbox.board.phase == last_phase, State.IDLE)
        if settle:
            settle()
        mailbox.row.enter(State.FINISHING)
        mailbox.close()


def _start(launch: Launch, mailbox: Mailbox) -> tuple[Callable[[], None], Callable[[], None] | None]:
    """What runs its stream, and what it has to do after the publishing."""
    if launch.id == CONDITIONS_DEVICE:
        from o2flow.framework.conditions.server import ConditionsServer

        ConditionsServer(launch, mailbox)
        return (lambda: None), None  # it has no stream, and answers requests until the run ends
    # Each kind imports only its own code: the conditions device has no use for numpy.
    from o2flow.framework.device import Handover
    from o2flow.framework.runtime.processor_loop import ProcessorLoop
    from o2flow.framework.runtime.source_loop import SourceLoop

    kind = ProcessorLoop if launch.spec.inputs else SourceLoop
    loop = kind(launch, mailbox)
    return loop.run, loop.settle if isinstance(loop.device, Handover) else None


@contextmanager
def _exit_on_failure(launch: Launch, error_line: str) -> Iterator[None]:
    try:
        yield
        return
    except BaseException as error:
        failure, full_traceback = _describe(error), traceback.format_exc()
    send_report(launch.report_pipe, failure)
    if failure.stack:
        log.error("%s", error_line.format(failure.message))
        log.fatal(
            "Unhandled o2::framework::runtime_error reached the top of main of %s, device shutting down. Reason: %s",
            launch.id,
            failure.message,
        )
        print(end=full_traceback)
    else:
        log.fatal("%s", failure.message)
    os._exit(1)  # a normal exit would wait for the device's threads


def _describe(error: BaseException) -> Failed:
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        error = UserError(f"cannot write {error.filename or last_output() or 'a file'}: {error.strerror}")
    if isinstance(error, UserError):
        return Failed(with_final_names(str(error)), [], time.monotonic())
    frames = reversed(traceback.extract_tb(error.__traceback__))
    stack = [f'File "{frame.filename}", line {frame.lineno} in {frame.name}' for frame in frames]
    return Failed(f"{type(error).__name__}: {error}"[:_LONGEST_MESSAGE], stack, time.monotonic())


if __name__ == "__main__":
    main()
