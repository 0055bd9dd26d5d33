import pytest


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    """The name of each back end that is present."""
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")
