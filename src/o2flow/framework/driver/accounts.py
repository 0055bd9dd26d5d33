"""Timeframes read, written and dropped. Sources and last devices count on their own, so the sums check each other."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from o2flow.framework.planning.plan import Plan
from o2flow.framework.processes.board import NONE, Board
from o2flow.framework.processes.reports import Dropped


@dataclass(frozen=True)
class Account:
    """Of one last device."""

    device: str
    read: int
    written: int
    dropped: int

    @property
    def lost(self) -> int:
        return self.read - self.written - self.dropped


@dataclass(frozen=True)
class Accounts:
    ends: list[Account] = field(default_factory=list)
    total: Account = Account("", 0, 0, 0)
    drops: list[Dropped] = field(default_factory=list)

    @property
    def unbalanced(self) -> list[Account]:
        return [account for account in self.ends if account.lost]


def count_timeframes(plan: Plan, board: Board, drops: Iterable[Dropped] = (), is_final: bool = False) -> Accounts:
    """The total adds up the chains. Of a chain's several ends, it takes the one that has missed most.

    Until the count is final, a timeframe that has been handed to another workflow needs no confirmation.
    """
    topology, ends, worst = plan.topology, [], []
    for chain in topology.chains():
        accounts = [_account(plan, board, device, is_final) for device in chain if not topology.consumers(device)]
        ends += accounts
        worst.append(max(accounts, key=lambda account: (abs(account.lost), account.dropped, account.read)))
    total = Account("", *(sum(getattr(account, name) for account in worst) for name in ("read", "written", "dropped")))
    return Accounts(ends, total, sorted(set(drops), key=lambda drop: drop.timeslice))


def _account(plan: Plan, board: Board, device: str, is_final: bool) -> Account:
    tallies = [board[name].tally for name in plan.ids(device)]
    written, dropped = sum(tally.handled for tally in tallies), sum(tally.dropped for tally in tallies)
    if is_final and (confirmed := board[plan.ids(device)[0]].confirmed) != NONE:
        written = min(written, confirmed)
    # Read last: in a running workflow, the sources have then counted all that the end has.
    return Account(
        device, max(board[name].tally.handled for name in plan.topology.sources_of(device)), written, dropped
    )
