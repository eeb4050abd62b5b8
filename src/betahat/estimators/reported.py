"""What a fit with absorbed effects or instruments reports beside its coefficients."""

from dataclasses import dataclass

WEAK_F = 10.0  # the rule of thumb of Staiger and Stock (1997)


@dataclass(frozen=True, slots=True)
class Absorbed:
    names: tuple[str, ...]  # as in the formula: "firm", "industry^year"
    levels: tuple[int, ...]  # how many each effect has in the rows used
    redundant: int  # levels that disconnected groups make redundant, beyond one for each effect
    iterations: int  # of the solver; 0 where the effects came from a direct solution
    tolerance: float  # the error left in the demeaned columns, against their norms

    @property
    def parameters(self) -> int:
        """What the effects add to K, the constant included."""
        return 1 + sum(self.levels) - len(self.levels) - self.redundant


@dataclass(frozen=True, slots=True)
class InstrumentTest:
    name: str  # "First-stage F (educ)", "Wu-Hausman" or "Sargan"
    statistic: float
    df: int
    df_denominator: int | None  # None: the statistic is chi-squared, not F

    @property
    def pvalue(self) -> float:
        from betahat.inference.distributions import chi2_pvalue, f_pvalue

        if self.df_denominator is None:
            return chi2_pvalue(self.statistic, self.df)
        return f_pvalue(self.statistic, self.df, self.df_denominator)


@dataclass(frozen=True, slots=True)
class Instrumented:
    endogenous: tuple[str, ...]  # terms
    instruments: tuple[str, ...]  # the excluded ones, as terms
    first_stage: tuple[InstrumentTest, ...]  # one for each endogenous term that is not aliased
    wu_hausman: InstrumentTest
    sargan: InstrumentTest | None  # None where the model is exactly identified
    weak: tuple[str, ...]  # the endogenous terms whose instruments have an F below WEAK_F
    conditional: tuple[InstrumentTest, ...] = ()  # with several terms, the F that decides `weak`

    @property
    def tests(self) -> tuple[InstrumentTest, ...]:
        last = (self.wu_hausman, self.sargan) if self.sargan else (self.wu_hausman,)
        return self.first_stage + self.conditional + last
