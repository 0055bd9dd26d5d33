"""A row of the board, in words."""

from o2flow.framework.processes.board import NONE, Board, State

STARTING = "starting"

_WORDS = {
    State.STARTING: STARTING,
    State.READING: "reading",
    State.PROCESSING: "processing",
    State.TAKING_CONDITIONS: "taking in conditions",
    State.FETCHING_CONDITIONS: "fetching conditions",
    State.RECOVERING: "recovering",
    State.FINISHING: "finishing",
    State.PAUSING: "pausing between timeframes",
    State.WAITING_FOR_INPUT: "waiting for input from {}",
    State.WAITING_FOR_CONSUMER: "waiting for {} to take its output",
    State.WAITING_FOR_CONDITIONS: "waiting for conditions from {}",
    State.WAITING_FOR_RATE_LIMIT: "waiting for {}, at the rate limit",
    State.WAITING_FOR_SOURCE: "waiting for another source to stop",
    State.WAITING_FOR_NETWORK: "waiting for the other workflow or server",
    State.WAITING_FOR_START: "waiting for the writers to start",
    State.IDLE: "idle",
}


def activity(board: Board, process_id: str) -> str:
    return _WORDS[State(board[process_id].state)].format(board.awaited_by(process_id) or "another device")


def activity_with_timeframe(board: Board, process_id: str) -> str:
    row, doing = board[process_id], activity(board, process_id)
    if row.timeslice == NONE:
        return doing
    if row.tf_counter == NONE:
        return f"{doing}, at timeslice {row.timeslice}"
    return f"{doing}, with timeslice {row.timeslice} (tfCounter {row.tf_counter}) in hand"
