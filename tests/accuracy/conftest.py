import pytest

from betahat.numerics import tuning


@pytest.fixture(params=["matrix", "vector"])
def kernel(request, monkeypatch):
    """Sends inputs of any size through one kernel."""
    monkeypatch.setattr(tuning, "COMPILED_CELLS", 0 if request.param == "vector" else 1e18)
    return request.param
