"""CR2, CR3, HC2 and HC3, against dense matrices and against refitting, and the summary's line."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from textbook import Textbook, panel

import betahat as bh
from betahat.numerics import tuning

DATA = panel(1).assign(
    third=lambda d: d.unit % 3,
    side=lambda d: d.unit % 2 * 10 + d.period // 4,  # levels that leave the panel in two groups
    pair=lambda d: d.unit // 2 * 10 + d.period // 4,  # nested in state, and crossed with unit
    row=lambda d: d.order // 2,
)
EFFECTS = [
    (),
    ("unit",),
    ("period",),
    ("unit", "period"),
    ("unit", "side"),
    ("unit", "pair"),
    ("unit", "state", "period"),
    ("unit", "pair", "wave"),
]
KINDS = [
    {"vcov": "HC2"},
    {"vcov": "HC3"},
    *({"vcov": v, "cluster": c} for v in ("CR2", "CR3") for c in ("state", "third", "row")),
]
WEIGHTS = {"weights": "w", "frequency": "n"}


def formula(effects, terms="a + b + g"):
    return " | ".join(filter(None, [f"y ~ {terms}", " + ".join(effects)]))


@pytest.mark.parametrize("options", KINDS, ids=lambda options: "-".join(options.values()))
@pytest.mark.parametrize("effects", EFFECTS, ids="+".join)
@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_absorbed_effects_equal_explicit_dummies(effects, options):
    fit = bh.ols(formula(effects), DATA, **WEIGHTS, **options)
    dummies = " + ".join([formula(()), *(f"C({effect})" for effect in effects)])
    explicit, terms = bh.ols(dummies, DATA, **WEIGHTS, **options), fit.coef.index
    assert fit.se.notna().all()
    assert_allclose(fit.cov, explicit.cov.loc[terms, terms], 1e-8, 1e-12)
    if "cluster" in options or fit.df_resid == explicit.df_resid:
        assert_allclose(fit.df, explicit.df[terms], 1e-8)


@pytest.mark.parametrize("cells", [tuning.BLOCK_CELLS, 40])
@pytest.mark.parametrize("cluster", ["state", "wave", "row"])
@pytest.mark.parametrize("effects", [(), ("state", "period")])
def test_cr2_and_its_tests_are_the_textbooks(effects, cluster, cells, monkeypatch, tmp_path):
    monkeypatch.setattr(tuning, "BLOCK_CELLS", cells)
    data = DATA.assign(a=DATA.a * np.where(DATA.order == 7, 300, 1))  # one cluster of high leverage
    bh.ols(formula(effects, "a + b + x"), data, weights="w", cluster=cluster, vcov="CR2").save(
        tmp_path / "fit.json"
    )
    fit, book = bh.load(tmp_path / "fit.json"), Textbook(data, "a + b + x", "", "", effects, "w")
    matrix, df = book.covariance(book.X, book.residuals, vcov="CR2", cluster=cluster)
    assert_allclose(fit.cov, matrix, 1e-8)
    assert_allclose(fit.df, df, 1e-8)
    assert_allclose(fit.confint(0.9).upper, book.beta + stats.t.ppf(0.95, df) * fit.se, 1e-8)

    bread = np.linalg.inv(book.X.T @ book.X)
    for q, test in ((1, fit.test("x = 0")), (2, fit.test("b + x = 0, x = 0"))):
        eta, beta = book.hotelling_df(book.X, cluster, bread[-q:]), book.beta[-q:]
        F = beta @ np.linalg.solve(matrix[-q:, -q:], beta) / q * (eta - q + 1) / eta
        want = F, eta - q + 1, stats.f.sf(F, q, eta - q + 1)
        assert_allclose((test.fstat, test.df_resid, test.pvalue), want, 1e-7)
    assert fit.anova(2).pvalue["x"] == pytest.approx(fit.pvalue["x"], rel=1e-7)
    assert fit.f_pvalue == pytest.approx(fit.test("a, b, x").pvalue, rel=1e-7)
    assert f"t({min(df):.3g}) to t({max(df):.3g})" in " ".join(fit.summary().split())


def test_an_interval_for_a_new_row_has_its_own_degrees_of_freedom():
    fit = bh.ols("y ~ a + b", DATA, cluster="state", vcov="CR2")
    got = fit.predict_interval({"a": [0.0, 3.0], "b": [1.0, -1.0]})
    for row, text in enumerate(["Intercept + b", "Intercept + 3 * a - b"]):
        assert fit.test(f"{text} = {float(got.upper[row])!r}").pvalue == pytest.approx(0.05)


@pytest.mark.parametrize("effects", [(), ("unit", "period")])
def test_cr3_is_the_jackknife(effects):
    fit = bh.ols(formula(effects), DATA, cluster="state", vcov="CR3", **WEIGHTS)
    without = [DATA[DATA.state != state] for state in DATA.state.unique()]
    moves = np.array([bh.ols(fit.formula, rows, **WEIGHTS).coef - fit.coef for rows in without])
    assert_allclose(fit.cov, moves.T @ moves * 11 / 12, 1e-9)
    assert (fit.df == 11).all()


@pytest.mark.parametrize("options", [{"vcov": "CR2", "cluster": "state"}, {"vcov": "HC3"}])
def test_units_change_nothing(options):
    data = DATA.assign(a=DATA.a * 1e120, y=DATA.y * 1e-30, w=DATA.w * 1e-90)
    fits = (bh.ols("y ~ a + b | unit + period", d, weights="w", **options) for d in (DATA, data))
    assert_allclose(*(fit.pvalue for fit in fits), 1e-9)


@pytest.mark.filterwarnings("ignore:Aliased terms")
def test_a_row_that_alone_joins_two_groups_of_levels_costs_no_term_its_error(tmp_path):
    bridges = DATA.dropna().head(4).assign(unit=[0, 2, 4, 6], side=[70, 71, 72, 73])
    islands = pd.concat([bridges.assign(unit=bridges.unit + 100)] * 2).assign(y=range(8))
    data = pd.concat([DATA, bridges, islands], ignore_index=True)
    fit = bh.ols("y ~ a | unit + side", data, vcov="HC3")
    assert fit.se.a == pytest.approx(bh.ols("y ~ a + C(unit) + C(side)", data, vcov="HC3").se.a)
    fit.save(tmp_path / "fit.json")
    assert bh.load(tmp_path / "fit.json").se.a == fit.se.a


@pytest.mark.parametrize(
    ("absorbed", "terms"),
    [
        ("unit[period]", "C(unit) + C(unit):period"),
        ("state[period, z1] + period + wave", "C(state) * (period + z1) + C(period) + C(wave)"),
        ("unit + state[period] + period", "C(unit) + C(state):period + C(period)"),
    ],
)
@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_trends_nested_in_the_clusters_equal_explicit_ones(absorbed, terms):
    fit, explicit = (
        bh.ols(f"y ~ a {rest}", DATA, cluster="state", vcov="CR2", **WEIGHTS)
        for rest in (f"| {absorbed}", f"+ {terms}")
    )
    assert (fit.se.a, fit.df.a) == pytest.approx((explicit.se.a, explicit.df.a), rel=1e-8)
    assert fit.bootstrap("a = 1").interval == pytest.approx(explicit.bootstrap("a = 1").interval)
    with pytest.raises(bh.BetahatError, match=r"absorbed slopes.*as terms"):
        fit.with_vcov("HC3")


def test_cr1_names_the_default():
    named, default = (bh.ols("y ~ a", DATA, cluster="state", vcov=v) for v in ("cr1", None))
    assert named.summary() == default.summary()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"vcov": "CR2"}, "vcov='CR2' needs the column of clusters"),
        ({"vcov": "CR3", "cluster": ["state", "wave"]}, "no agreed meaning.*CR1"),
        ({"vcov": "CR2", "cluster": "wave"}, "'unit', 'period' as terms.* 31 levels.*CR1"),
        ({"vcov": "HC2"}, "'period' as terms.* 7 levels.*HC1"),
    ],
)
def test_refusals_name_the_remedy(options, words, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_CODED_LEVELS", 6)
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols("y ~ a | unit + period", DATA, **options)


@pytest.mark.parametrize("options", KINDS[1:3])
def test_liml_has_no_leverages(options):
    with pytest.raises(bh.BetahatError, match=r"LIML.*Use vcov='(HC|CR)1'"):
        bh.ols("y ~ a | x ~ z1 + z2", DATA, method="liml", **options)


@pytest.mark.parametrize("options", KINDS[1:3])
def test_anderson_rubin_inverts_the_reduced_forms_test(options):
    found = bh.ols("y ~ a | period | x ~ z1 + z2", DATA, **options).anderson_rubin()
    ((lower, upper),) = found.intervals
    for value, want in ((0, found.pvalue), (lower, 0.05), (upper, 0.05)):
        data = DATA.assign(y=DATA.y - value * DATA.x)
        reduced = bh.ols("y ~ a + z1 + z2 | period", data, **options)
        assert reduced.test("z1, z2").pvalue == pytest.approx(want, rel=1e-6)


def test_effects_nested_in_the_clusters_have_no_limit(monkeypatch):
    monkeypatch.setattr(tuning, "MOST_CODED_LEVELS", 0)
    assert bh.ols("y ~ a | unit + pair", DATA, cluster="state", vcov="CR2").se.a > 0


def test_too_many_sums_by_cluster_are_refused(monkeypatch):
    monkeypatch.setattr(tuning, "MOST_CLUSTER_CELLS", 1000)
    with pytest.raises(bh.BetahatError, match=r"24 clusters.*y ~ x \| firm.*CR1"):
        bh.ols("y ~ a + C(period)", DATA, cluster="unit", vcov="CR3")


def policy(clusters, treated, rows=20):
    """A difference in differences, in which some clusters are treated in the later periods."""
    state, place = np.divmod(np.arange(clusters * rows), rows)
    x, y = np.random.default_rng(rows).normal(size=(2, len(state)))
    on = 1.0 * ((state < treated) & (place % 10 >= 5))
    return pd.DataFrame({"state": state, "year": place % 10, "x": x, "y": y, "on": on})


def caution(data, **options):
    fit = bh.ols("y ~ on + x | state + year", data, cluster="state", **options)
    return " ".join(fit.summary().split()).partition("Few clusters: ")[2].partition(" Absorbed")[0]


@pytest.mark.parametrize("rows", [20, 2000])  # the second is sampled
def test_the_summary_says_which_terms_rest_on_few_clusters(rows):
    assert caution(policy(50, 25, rows)) == ""
    assert caution(policy(50, 1, rows)) == (
        "in effect only 1 for on, so p-values may be far too small. Use bootstrap(). Even CR2 and "
        "CR3 fail where one cluster decides a term."
    )
    ten = caution(policy(10, 5, rows))
    assert "for on, x, so" in ten and ten.endswith("Use vcov='CR2' or bootstrap().")


@pytest.mark.parametrize("vcov", ["CR2", "CR3"])
def test_cr2_and_cr3_are_doubted_only_where_one_cluster_decides(vcov):
    assert caution(policy(10, 2), vcov=vcov) == ""
    assert "for on, so p-values may be far too small. Use bootstrap()." in caution(
        policy(50, 1), vcov=vcov
    )


def test_the_effective_number_is_that_of_carter_schnepel_and_steigerwald():
    book = Textbook(DATA, "a + b", **WEIGHTS)
    leftovers = pd.DataFrame(book.X @ np.linalg.inv(book.X.T @ book.X))
    shares = (leftovers**2).groupby(book.data.state.to_numpy()).sum()
    found = bh.ols("y ~ a + b", DATA, cluster="state", **WEIGHTS).model.covariance.few_clusters
    assert found == pytest.approx((shares.sum() ** 2 / (shares**2).sum())[1:].to_dict())
