"""The options that O2 gives every ROOT writer, and that o2flow lacks."""

from o2flow.framework.declaring.specs import lacking

LACKING_WRITER_OPTIONS = (
    lacking("autosave", "the file appears only when it is complete", but=("-1",)),
    lacking("terminate", "the run ends with its input", but=("process",)),
)
