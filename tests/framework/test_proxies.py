"""Two workflows, joined over the loopback interface."""

import socket
import stat

import numpy as np
import pytest
import zmq

from o2flow.devices.dpl.proxy_channel import input_channel, output_channel
from o2flow.errors import UserError
from o2flow.messages.data_type import DataType
from o2flow.messages.headers import Timing
from o2flow.messages.records import Timeframe, encode_record

OUT, IN = "o2flow-dpl-output-proxy", "o2flow-dpl-raw-proxy"
DEFAULTS = {
    "channel-config": "",
    "curve-secret-key": None,
    "curve-peer-key": None,
    "proxy-channel-name": "downstream",
    "output-proxy-method": "bind",
    "output-proxy-address": "127.0.0.1",
    "default-port": 4200,
}


@pytest.fixture
def address():
    """The port stays bound, though not listening, so that the system gives it to nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture
def peer(address):
    with zmq.Context() as context, context.socket(zmq.PAIR) as sender:
        sender.linger, sender.sndtimeo = 0, 60_000
        sender.bind(address)
        yield sender


def record(sequence, size=3):
    header, payloads = encode_record(sequence, Timeframe(Timing(sequence), {DataType("A", "B"): np.zeros(size, "u1")}))
    return [header, *map(bytes, payloads)]


def keys(own, peer):
    return f"--curve-secret-key ../{own}.key_secret --curve-peer-key ../{peer}.key"


@pytest.mark.parametrize(
    ("sending", "receiving"),
    [
        ("", "name=readout-proxy,type=pull,method=connect,transport=zeromq"),
        ("type=pair,method=connect", "type=pair,method=bind"),
    ],
)
def test_timeframes_cross_in_order_and_with_their_timing(bench, address, sending, receiving):
    receiver = bench.start(f"{IN} --channel-config address={address},{receiving} | toy doubler | toy summer")
    sender = bench.run(f"toy counter --count 20 --size 100000 | {OUT} --channel-config address={address},{sending}")

    assert (sender.code, receiver.finish().code) == (0, 0), sender.log + receiver.log
    assert bench.sums() == [[n * 100_000, n * 200_000] for n in range(1, 21)]
    assert [(row["timing"][1], row["odd"]) for row in bench.rows()[:2]] == [(0, None), (128, 1)]


def test_curve_admits_only_the_peer_whose_key_it_has(bench, address):
    bench.run("for name in sender receiver stranger; do o2flow-proxy-keys ../$name; done")
    channel = f"--channel-config address={address}"
    sender = bench.start(f"toy counter | {OUT} {channel} {keys('sender', 'receiver')}")

    strangers = [bench.start(f"{IN} {channel} {options}") for options in (keys("stranger", "sender"), "")]
    for stranger in strangers:
        assert stranger.finish().code == 1
        assert "the two sides differ in their CURVE keys" in stranger.log
    receiver = bench.run(f"{IN} {channel} {keys('receiver', 'sender')}")

    assert sender.finish().code == 0, sender.log
    assert "Timeframes: 3 read, 3 written" in receiver.log
    assert stat.S_IMODE((bench.root / "sender.key_secret").stat().st_mode) == 0o600
    assert "keys are never replaced" in bench.run("o2flow-proxy-keys ../sender").log


@pytest.mark.parametrize(
    ("message", "options", "cause"),
    [
        ([b"hello"], "", "is malformed: it does not begin with the header of an o2flow timeframe, but with b'hello'"),
        ([record(1)[0], b"abc"], "", "is malformed: A/B/0 does not match its checksum"),
        (record(2), "", "is malformed: it is number 2 of its stream, but number 1 is due"),
        (record(1, 70_000), "--shm-segment-size 1000", "needs 70000 bytes of shared memory"),
    ],
    ids=["no header", "changed payload", "gap", "too large"],
)
def test_a_bad_message_is_a_clear_error(bench, address, peer, message, options, cause):
    run = bench.start(f"{IN} --channel-config address={address} {options} | o2flow-timeframe-writer-workflow")

    peer.send_multipart(record(0))
    peer.send_multipart(message)

    assert run.finish().code == 1
    assert cause in run.log
    assert "Traceback" not in run.log
    assert bench.files() == []


@pytest.mark.parametrize(
    ("options", "code", "line"),
    [
        ("--dataspec x:A/C/0", 1, "Timeframe 0 lacks A/C/0, which --dataspec names. It has A/B/0"),
        ("--dataspec x:A/C/0 --inject-missing-data", 0, "A/B/0 is left out, since --dataspec does not match it"),
        ("--dataspec x:A/C", 1, "--dataspec has left out all the data: A/B/0"),
        ("--dataspec x:A/C --throwOnUnmatched", 1, "has A/B/0, which --dataspec does not match"),
    ],
)
def test_the_dataspec_decides_what_comes_in(bench, address, peer, options, code, line):
    run = bench.start(f"{IN} --channel-config address={address} {options}")

    peer.send_multipart(record(0))
    peer.send(encode_record(1, None)[0])

    assert run.finish().code == code
    assert line in run.log


@pytest.mark.parametrize(
    ("victim", "cause"), [("counter", "without ending its stream"), ("summer", "has gone before the end")]
)
def test_one_side_notices_the_death_of_the_other(bench, address, victim, cause):
    sender = bench.start(f"toy counter --loop -1 --delay 0.01 | {OUT} --channel-config address={address}")
    receiver = bench.start(f"{IN} --channel-config address={address} | toy doubler | toy summer")
    receiver.wait_for_log("wrote 2")
    struck, other = (sender, receiver) if victim == "counter" else (receiver, sender)

    struck.device(victim).kill()

    assert (struck.finish().code, other.finish().code) == (137, 1)
    assert cause in other.log
    assert bench.files() == []


@pytest.mark.parametrize(
    ("types", "receiving"),
    [(("", ""), "toy doubler --fault bug@end | toy summer"), (("type=push", "type=pull"), "toy doubler --lazy")],
    ids=["at its end", "at its first timeframe"],
)
def test_a_sender_has_written_nothing_if_its_receiver_fails(bench, address, types, receiving):
    receiver = bench.start(f"{IN} --channel-config address={address},{types[1]} | {receiving}")
    sender = bench.run(f"toy counter --count 10 | {OUT} --channel-config address={address},{types[0]}")

    assert (sender.code, receiver.finish().code) == (1, 1)
    assert "Timeframes: 10 read, 0 written, 0 dropped, 10 lost" in sender.log
    assert "its run has not ended well" in sender.log


def test_a_relay_confirms_only_what_its_own_receiver_has(bench, address):
    near, far = f"--channel-config address={address}", "--channel-config address=ipc://../far"
    runs = [
        bench.start(pipe)
        for pipe in (
            f"toy counter | {OUT} {near}",
            f"{IN} {near} | {OUT} {far}",
            f"{IN} {far} | toy doubler --fault bug@end",
        )
    ]

    assert [run.finish().code for run in runs] == [1, 1, 1]
    assert "3 read, 0 written" in runs[0].log


def test_timeframes_may_go_to_another_workflow_and_come_back(bench, address):
    there, back = f"--channel-config address={address}", "--channel-config address=ipc://../back"
    helper = bench.start(f"{IN} {there} | toy doubler | {OUT} {back} --dataspec TOY/DOUBLED/0")
    home = bench.run(
        f"toy counter | {OUT} {there} --dataspec TOY/RECORDS/0 | {IN} {back} --dataspec TOY/DOUBLED/0 | toy summer"
    )

    assert (home.code, helper.finish().code) == (0, 0), home.log + helper.log
    assert bench.sums() == [[10, 20], [20, 40], [30, 60]]


@pytest.mark.parametrize("interrupted", ["sender", "receiver"])
def test_either_sides_interruption_cuts_the_receivers_output_and_both_count_the_same(bench, address, interrupted):
    sender = bench.start(f"toy counter --loop -1 --delay 0.01 | {OUT} --channel-config address={address}")
    receiver = bench.start(f"{IN} --channel-config address={address} | toy doubler | toy summer")
    receiver.wait_for_log("wrote 2")
    (sender.device("counter") if interrupted == "sender" else receiver.device("summer")).parent().terminate()

    assert (sender.finish().code, receiver.finish().code) == ((143, 124) if interrupted == "sender" else (1, 143))
    assert '"cut": ' in (bench.work / "sums.json.provenance.json").read_text()
    assert sender.numbers(r"Timeframes: \d+ read, (\d+) written") == [len(bench.rows())]


def test_a_peer_that_never_comes_is_a_stall(bench, address):
    run = bench.run(f"{IN} --channel-config address={address} --stall-timeout 4")

    assert run.code != 0
    assert f"Waiting for data at {address}" in run.log
    assert "nothing has moved between it and the other workflow" in run.log


def test_the_default_is_the_loopback_interface():
    assert output_channel(DEFAULTS).address == input_channel(DEFAULTS).address == "tcp://127.0.0.1:4200"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output-proxy-address": "0.0.0.0"}, "needs --curve-secret-key"),
        ({"channel-config": "address=tcp://*:1"}, "needs --curve-secret-key"),
        ({"channel-config": "address=tcp://127.0.0.1.invalid:1"}, "needs --curve-secret-key"),
        ({"channel-config": "address=tcp://127.0.0.1:1;other.invalid:2"}, "a proxy has one channel"),
        ({"channel-config": "address=udp://127.0.0.1:1"}, "tcp://HOST:PORT or ipc://PATH"),
        ({"channel-config": "transport=shmem"}, "transport=shmem is not supported"),
        ({"channel-config": "type=pull"}, "use push or pair"),
        ({"channel-config": "adress=ipc://x"}, "Did you mean address"),
        ({"curve-peer-key": "a.key"}, "go together"),
    ],
)
def test_a_bad_channel_is_refused_before_any_socket_opens(options, message):
    with pytest.raises(UserError, match=message):
        output_channel(DEFAULTS | options)
