import pickle

import pytest

from betahat.errors import BetahatError, BetahatWarning, DataChanged, Option, warn


def test_options_read_as_python_arguments():
    error = BetahatError(Option("weights"), " or ", Option("singular", "drop", "min_norm"), ".")
    assert error.args == ("weights= or singular='drop' or 'min_norm'.",)
    with pytest.warns(BetahatWarning, match=r"^Pass lags=3\.$"):
        warn("Pass ", Option("lags", 3), ".")


@pytest.mark.parametrize("error", [BetahatError("Pass ", Option("lags", 3)), DataChanged("a row")])
def test_an_error_comes_whole_from_another_process(error):
    copy = pickle.loads(pickle.dumps(error))
    assert type(copy) is type(error) and str(copy) == str(error)
    assert [*map(type, copy.parts)] == [*map(type, error.parts)]
