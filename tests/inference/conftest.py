import pytest
from inference_oracle import in_batches, table

from betahat.numerics import products


@pytest.fixture(params=["whole", "batches", "compiled"])
def data(request, monkeypatch):
    """The oracle's table, by each route that rows can take."""
    if request.param == "compiled":
        monkeypatch.setattr(products, "COMPILED_CELLS", 0)
    return in_batches(table()) if request.param == "batches" else table()
