"""From each older version of the saved format to the next."""

from betahat.codec import Entry


def migrate(document: Entry) -> Entry:
    """The document, changed in place to the current version."""
    for step in _STEPS[document["version"].whole(1) - 1 :]:
        step(document)
    return document


def _from_version_1(document: Entry) -> None:
    extras = document["design"]["extras"]
    roles = {name: extras[name].value for name in ("weights", "frequency", "time")}
    document["design"].value["roles"] = roles | {"cluster": extras["keys"].value}
    document["design"].value.update(na_values=None, decimal=None, edition=1, timeline=[None, None])
    holders = [document, *([document["absorbed"]] if document.value.get("absorbed") else [])]
    for holder in holders:
        holder["moments"].of_type(dict).update(precision=None, weight_concentration=0.0)
    if document["kind"].value != "fit":
        return
    if "absorbed" in document.value:
        document["absorbed"].of_type(dict).update(slope_rank=0, slope_gaps=[])
    fits = document["fits"].items()
    # Only fits with effects or instruments had this second list.
    listed = "responses" in document.value
    responses = document["responses"].items(len(fits)) if listed else [Entry({})] * len(fits)
    for fit, response in zip(fits, responses, strict=True):
        covariance = fit["covariance"]
        options = {name: covariance[name].value for name in ("cluster", "lags", "time")}
        covariance.value["options"] = {k: v for k, v in options.items() if v not in (None, [])}
        covariance.value["removed"] = None
        covariance.value["few_clusters"] = []
        covariance.value["outlying"] = None
        fit.value["smearing"] = None
        fit.value["effects"] = response.of_type(dict).get("effects")
        fit.value["instruments"] = (
            _tests_of(response["tests"]) if "tests" in response.value else None
        )


def _tests_of(saved: Entry) -> dict[str, object]:
    tests = [*saved["first_stage"].items(), *saved["conditional"].items()]
    tests += [saved[name] for name in ("wu_hausman", "sargan") if saved[name].given]
    values = [test.value for test in tests]
    return {"tests": values, "weak": saved["weak"].value, "covariance": "iid"}


_STEPS = (_from_version_1,)
