"""Devices written with o2flow.dpl."""

import sys
import textwrap

import numpy as np
import pytest

from o2flow.dpl import Timing, device, output_file
from o2flow.errors import UserError
from o2flow.framework.declaring.queries import parse_query
from o2flow.framework.declaring.specs import ConditionSpec, DataSpec, DeviceSpec
from o2flow.framework.declaring.user_specs import DECLARATION, spec_of
from o2flow.framework.runtime.user_devices import UserProcessor
from o2flow.messages.table import Table


def script(bench, code):
    path = bench.root / "my devices.py"
    path.write_text("import numpy as np\nfrom o2flow.dpl import *\n" + textwrap.dedent(code))
    return f"{sys.executable} '{path}'"


def test_a_function_gets_inputs_conditions_timing_and_options(bench):
    (bench.work / "ccdb/TOY/Factor").mkdir(parents=True)
    (bench.work / "ccdb/TOY/Factor/snapshot.root").write_text("5")
    (bench.root / "helper.py").write_text("ONE = 1")
    mine = script(
        bench,
        """
        import helper

        @device(
            "records:TOY/RECORDS; odd:TOY/ODD/0?lifetime=sporadic; absent:TOY/NONE/0?lifetime=optional;"
            "factor:TOY/F/0?lifetime=condition&ccdb-path=TOY/Factor",
            "doubled:TOY/DOUBLED",
        )
        def my_scaler(records, odd, absent, factor, timing, extra_factor=1):
            assert absent is None and (odd is None) == (timing.tf_counter % 2 == 0)
            return records["counter"] * int(factor) * extra_factor * helper.ONE

        main(my_scaler)
        """,
    )

    run = bench.run(f"toy counter | {mine} --extra-factor 2 | toy summer --pipeline my-scaler:2")

    assert run.code == 0, run.log
    assert bench.sums() == [[10, 100], [20, 200], [30, 300]]


def test_a_table_arrives_as_read_only_records_and_a_small_one_stays():
    seen = []

    @device("rows:TOY/ROWS")
    def keeper(rows):
        seen.append((rows, rows.copy()))

    dtype = np.dtype([("x", "f4"), ("n", "i8")])
    sent = [
        np.random.default_rng(size).integers(256, size=12 * size, dtype="u1").view(dtype)
        for size in (9000, 3, 7000, 20_000, 5)
    ]
    processor = UserProcessor(getattr(keeper, DECLARATION), DeviceSpec("keeper", "", (DataSpec("rows", ""),)), None)
    for records in sent:
        processor.process(Timing(0), {"rows": Table.of(records)})

    assert [copy.tobytes() for _, copy in seen] == [records.tobytes() for records in sent]
    assert not any(rows.flags.writeable for rows, _ in seen)
    assert np.shares_memory(seen[0][0], seen[2][0])
    assert seen[1][0].tobytes() == sent[1].tobytes()


def test_a_source_a_wildcard_and_a_class_in_one_script(bench):
    mine = script(
        bench,
        """
        @device(outputs="a:MY/SECTOR/0;b:MY/SECTOR/1;c:MY/SECTOR/0x10?lifetime=sporadic")
        def sectors():
            yield {"a": 1, "b": [2, 3]}
            yield Timing(np.int64(40), 7), {"a": 1, "b": 2, "c": 3}

        @device("parts:MY/SECTOR/!0")
        class PartLister:
            def __init__(self, listing=output_file("parts.txt")):
                self.path, self.lines = listing, []

            def process(self, parts: dict, timing):
                self.lines.append(f"{timing.tf_counter} { {name: part.tolist() for name, part in parts.items()} }")

            def finish(self):
                self.path.write_text("\\n".join(self.lines))

        if __name__ == "__main__":
            main(sectors, PartLister)
        """,
    )

    run = bench.run(f"{mine} --part-lister '--listing mine.txt'")

    assert run.code == 0, run.log
    assert (bench.work / "mine.txt").read_text().splitlines() == [
        "0 {'MY/SECTOR/1': [2, 3]}",
        "40 {'MY/SECTOR/1': 2, 'MY/SECTOR/16': 3}",
    ]


def test_consume_when_any_takes_each_producers_data_as_it_comes(bench):
    mine = script(
        bench,
        """
        @device("fast:TOY/RECORDS/0;slow:TOY/DOUBLED/0", "out:MY/OUT/0", completion_policy="consumeWhenAny")
        def monitor(fast, slow, timing):
            assert (fast is None) != (slow is None)
            log.info("saw %s %d", "slow" if fast is None else "fast", timing.tf_counter)
            return fast

        main(monitor)
        """,
    )

    run = bench.run(
        f"toy counter --count 5 | toy second-counter --count 2 --delay 3 | {mine} |"
        "o2flow-timeframe-writer-workflow --dataspec MY"
    )

    assert run.code == 0, run.log
    assert run.numbers(r"saw fast (\d)") == [0, 1, 2, 3, 4]
    assert run.log.index("saw fast 4") < run.log.index("saw slow 1")
    assert "Timeframes: 5 read, 5 written, 0 dropped" in run.log


def test_one_binding_for_two_specs_is_reported_once(bench):
    mine = script(bench, "@device('x:TOY/RECORDS/0;x:TOY/ODD/0')\ndef twice(x): pass\nmain(twice)")

    run = bench.run(f"toy counter | {mine} | toy doubler | o2flow-dpl-run")

    assert run.code == 1
    assert run.log.count("Found duplicate input binding with different spec.:x {TOY/ODD/0}") == 1
    assert "Starting" not in run.log


def test_a_script_that_dies_on_import_fails_its_pipe(bench):
    run = bench.run(f"toy counter | {script(bench, 'import no_such_module')} | toy second-counter")

    assert run.code == 1
    assert "Starting" not in run.log


def takes_x(x):
    pass


def yields(x):
    yield x


def needs_more(x, y):
    pass


def takes_timeout(x, timeout=3):
    pass


def has_options(x, cut: float = 1, name=None, most: int | None = None, verbose=False, out=output_file("a.txt")):
    pass


@pytest.mark.parametrize(
    ("code", "inputs", "outputs", "message"),
    [
        (takes_x, "xx:A/B/0", "", "takes-x has no parameter for its input xx. Did you mean x"),
        (takes_x, "x:A/B/0", "y:A", "must each be binding:ORIGIN/DESCRIPTION/subspec"),
        (yields, "x:A/B/0", "", "must either have inputs"),
        (needs_more, "x:A/B/0", "", "the parameter y of needs-more is no input"),
        (takes_timeout, "x:A/B/0", "", "all commands have --timeout"),
        (lambda x: None, "x:A/B/0", "", "must stand at the top level of a file"),
    ],
)
def test_a_signature_that_does_not_fit_is_refused(code, inputs, outputs, message):
    with pytest.raises(UserError, match=message):
        spec_of(device(inputs, outputs)(code))


def test_options_follow_from_defaults_and_annotations():
    spec = spec_of(device("x:A/B/0", "y:A/C")(has_options))

    assert [option.kind for option in spec.options] == ["number", "text", "integer", "flag", "output-file"]
    assert not spec.is_stateless


def test_a_query_is_read_as_in_o2():
    query = "a:ITS/TRACKS/0; b:TPC?lifetime=sporadic;f:GLO/FIELD/0?lifetime=condition&ccdb-path=GLO/Config/GRPMagField"

    assert parse_query(query) == (
        (DataSpec("a", "ITS/TRACKS/0"), DataSpec("b", "TPC", optional=True)),
        (ConditionSpec("f", "GLO/Config/GRPMagField"),),
    )


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("a:TOOLONG/B", "Parse error: origin needs to be between 1 and 4 char long"),
        ("a:A/SEVENTEEN_LETTERS", "Parse error: description needs to be between 1 and 16 char long"),
        ("a:A/B/x", "Parse error: Expected a number"),
        (":A/B", "Parse error: empty binding string"),
        ("a:A/B;", "Parse error: Remove trailing ;"),
        ("a:A/B?lifetime=timer", "lifetime=timer in 'a:A/B.lifetime=timer' is not supported"),
        ("a:A/B?lifetime=condition", "go together"),
        ("a:A/B?livetime=sporadic", "Did you mean lifetime"),
    ],
)
def test_a_bad_query_has_o2s_message(query, message):
    with pytest.raises(UserError, match=message):
        parse_query(query)


def test_a_device_may_return_cupy_arrays(bench, gpu):
    (bench.work / "twice.py").write_text(
        """if True:
        import cupy
        from o2flow.dpl import device, main

        @device(outputs="numbers:USR/NUMBERS/0")
        def source():
            yield 2 * cupy.arange(3)

        @device(inputs="numbers:USR/NUMBERS/0")
        def sink(numbers):
            print("Got", numbers.tolist())

        main(source, sink)"""
    )

    assert "Got [0, 2, 4]" in bench.run("python twice.py --run").log
