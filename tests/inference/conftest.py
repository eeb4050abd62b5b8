import pytest
from inference_oracle import in_batches, table

from betahat.numerics import tuning


@pytest.fixture(autouse=True, scope="module")
def one_batch_for_each_frame():
    """Short frames in a list are otherwise joined, and no boundary would be tested."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "MOST_PIECES", 1)
        yield


@pytest.fixture(params=["whole", "batches", "compiled"])
def data(request, monkeypatch):
    """The oracle's table, by each route that rows can take."""
    if request.param == "compiled":
        monkeypatch.setattr(tuning, "COMPILED_CELLS", 0)
    return in_batches(table()) if request.param == "batches" else table()
