"""The cells that stand for a missing value, or may do."""

from betahat.sources.text.options import TextOptions

# "None", "-" and "?" can be real labels, so among text they are not missing.
MISSING_TEXT = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "\\N")
DASHES = ("-", "\u2013", "\u2014")
_MISSING = (*MISSING_TEXT, "na", "N.A.", "n.a.", "NAN", "NaT", "None", ".", "..", "?", *DASHES)

SHEET_ERROR = r"#(N/A|NV|NAME\?|[A-Z][A-Z/0_]+!)|#{4,}"
UNCALCULATED = "#UNCALCULATED!"  # stands in for a formula that has no stored value
# Stata's and SAS's missing codes, and readings beyond what an instrument can measure.
STAND_IN = r"\.[a-zA-Z_]|[<>]=? ?(?:[0-9]*[.,]?[0-9]+|[LU]?LO[DQ]|[MR]?[DR]L)|ND|BDL|BL?[OQ][QL]"


def missing_cells(options: TextOptions) -> tuple[str, ...]:
    """What is missing in a column of numbers, dates or booleans."""
    return _MISSING + (options.na_values or ())
