"""A password in a URL reaches its server, and nothing that is shown or kept."""

import base64

import pytest

from o2flow.errors import UserError, without_passwords
from o2flow.framework.conditions.settings import make_condition_settings

PIPE = "toy counter --count 5 --configKeyValues HBFUtils.startTime=1000 | toy calibrated | toy summer"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("me@home: http://me:s3cret@host:80/a.", "me@home: http://host:80/a."),
        ("https://s3cret@host/x", "https://host/x"),
        ("http://me:s3@cr/e?t#@host", "http://host"),
        ("http://a:80,http://me:s3cret@b;https://you:s3cret@c", "http://a:80,http://b;https://c"),
        ("root://me:s3cret@eos//f root://me@eos//f", "root://eos//f root://me@eos//f"),
        ("file:///data/me@cern/x http://[::1]:80/a@b", "file:///data/me@cern/x http://[::1]:80/a@b"),
    ],
)
def test_only_credentials_are_taken_out(text, shown):
    assert without_passwords(text) == shown


@pytest.mark.parametrize("url", ["me:s3cret@host", *(f"http://me:1{sign}s3cret@host" for sign in ",;/?# ")])
@pytest.mark.parametrize(("option", "form"), [("condition-backend", "{}"), ("condition-remap", "{}=TOY/Factor")])
def test_a_url_that_is_refused_is_shown_without_its_password(option, form, url):
    with pytest.raises(UserError) as refusal:
        make_condition_settings({option: form.format(url)})

    assert "s3cret" not in str(refusal.value)


def test_no_log_report_checkpoint_or_saved_workflow_has_it(bench, server, dead_url):
    server.upload("TOY/Factor", b"3")
    server.credentials = f"Basic {base64.b64encode(b'me:s3cret').decode()}"
    dead, alive = (url.replace("//", "//me:s3cret@") for url in (dead_url, server.url))
    kept = "--resume --report report.json --resources-monitoring 1"
    toy = bench.command("")[-1].replace("; ulimit -c 0; ", "; export -f toy")
    runs = [
        bench.run(f"{toy}; o2flow-taskwrapper a.log '{PIPE} --condition-backend {dead},{alive} {kept} --fault kill@3'"),
        bench.run(f"{toy}; o2flow-taskwrapper b.log '{PIPE} --condition-remap {alive}=TOY/Factor'"),
        bench.run(f"{PIPE} --condition-backend {dead} --condition-timeout 1 --report failed.json"),
        bench.run(f"{PIPE} --condition-backend {alive} --dump-workflow-file a.json; {PIPE} {alive}"),
        bench.run(f"{PIPE} --condition-backend {alive} --dump-workflow > b.json"),
    ]

    assert [run.code for run in runs] == [1, 0, 1, 1, 0]
    assert (bench.work / "o2flow-checkpoint/checkpoint.json").exists()
    assert not [file for file in bench.root.rglob("*") if file.is_file() and b"s3cret" in file.read_bytes()]
    assert "Keep those of its servers in ~/.netrc" in runs[-1].log
    (bench.root / ".netrc").write_text("machine 127.0.0.1 login me password s3cret")
    assert bench.run(f"HOME={bench.root} o2flow-dpl-run < a.json").code == 0
