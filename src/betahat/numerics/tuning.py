"""The sizes at which one route gives way to another. None of them changes a result's digits.

Read each as `tuning.NAME` where it is used, so that a test can reach a route with small data.
"""

# Below this many values NumPy takes under a millisecond, so numba is not worth its loading.
COMPILED_CELLS = 60_000
BATCHES_IN_A_STREAM = 16  # assumed, where a source cannot tell its length
# Up to so many values, a nearly singular design takes the sliced kernel, for two digits more:
# by a further pass once that proves needful, or at once where there can be no further pass.
SLICED_AGAIN_CELLS, SLICED_AT_ONCE_CELLS = 200_000_000, 8_000_000
COMPILED_CELLS_OF_MANY = 2_500  # for groups and windows, where NumPy takes milliseconds at best
COMPILED_PREDICTED_CELLS = 50_000_000  # for the command, whose process would load numba for them
SPARSE_COLUMNS, SPARSE_SHARE = 64, 0.125  # an array so wide and so empty may be made sparse
FEWEST_ITERATIONS = 40  # sparse input is iterated on if X'X would cost more than so many

WHITENED_COLUMNS = 48  # wider rows are whitened sooner by BLAS than by the kernel
REFINED_TERMS = 32  # fewer are eliminated in double-double about as quickly
TRIAL_CELLS = 8_000_000  # below this, a wasted fast pass costs little more than a trial solution
FEW_KNOTS = 24  # comparing with each of so many is quicker than a search
COPIED_VALUES = 10_000  # of many fits' results take less time to copy than a frame does

# Groups are summed with no sorting if they average this many rows in a batch, and if groups times
# columns are so few that the rows which wait for a run stay in the cache.
LONG_GROUP_ROWS, FEW_GROUP_COLUMNS = 128, 1024
SORTING_ROWS = 4096  # to set up a sort and a copy takes as long as to sum so many
WINDOW_TAIL_BYTES = 2**26  # of running sums; a longer window sums its rows afresh more often

DEFERRED_SUMS = 4_000_000  # stored sums by group that are not worth adding up early
DENSE_EFFECTS = 1500  # unknowns beside the largest effect that a fit with slopes solves directly
HELD_SCORES = 60_000_000  # numbers that panel Newey-West errors sort at once
SORTED_ROWS = 50_000_000  # that are held to find lags, where the order of the rows is no help
HELD_CELLS = 40_000_000  # rows times columns that a fit with effects keeps between its passes
HELD_FILE_CELLS = 10_000_000  # the same, that any fit of several passes keeps of a file
HELD_CODES = 10_000_000  # of the labels of a table in memory, between two passes
DEALT_CELLS = 8_000_000  # rows times columns that are sorted by group at once
DEMEANED_CELLS = 2_200_000  # of demeaned columns at a time, which factors can make many
BLOCK_CELLS = 1_000_000  # of the matrices of several clusters, levels or draws, formed together
TEXTS_FOR_ARROW = 50_000  # distinct labels, past which a dict no longer fits in the cache
CODED_COLUMNS = 8  # from this many, the indicators of factors beside effects stay codes

# Responses that are fitted together, unless there are more terms than that.
FEWEST_RESPONSES, MOST_RESPONSES = 32, 256
WASTED_PRODUCTS = 6_000_000  # of one response with another, from which they are worth avoiding
RESPONSES_IN_A_PASS = 4  # where the covariance of each one takes a pass over them all
PRODUCTS_IN_A_FIT = 5_000_000  # that take as long as the fixed cost of a fit

# Past these, leverages, CR2, CR3 and the bootstrap are refused.
MOST_CODED_LEVELS = 3_000  # of the absorbed effects that they must treat as terms
MOST_CLUSTER_CELLS = 100_000_000  # sums by cluster that are held at once

# A source's batch has about this many values, within these bounds on its rows.
BATCH_CELLS = 2_000_000
FEWEST_BATCH_ROWS, MOST_BATCH_ROWS = 12_500, 262_144
THREADED_CELLS = 1_500_000  # a smaller table in memory is one batch: threads cost a millisecond
CELLS_IN_A_LABEL = 8  # coding a label and summing by it cost about as much as so many numbers
EXACT_COST = 3  # of a file's exact products, where those of a table in memory cost 1
THREADED_SPARSE_PRODUCTS = 100_000  # of two entries in a row, in each part of a sparse matrix
THREADED_PRODUCTS = 150_000  # groups or windows, times columns squared, that repay threads
THREADED_COLUMNS = 48  # BLAS may use threads on a design this wide, so it is held to one
MOST_PIECES = 1_000  # joined into one batch: a piece takes memory however few rows it has
DEVICE_BATCH_CELLS = 2**24
SECONDS_BEFORE_PROGRESS = 1.0  # of work, before a bar appears unasked

SHEET_SAMPLE_ROWS = 1_000  # that show what its columns hold

# Delimited text, in bytes.
TEXT_HEAD_BYTES = 1 << 21  # the header and the first row must end within this
TEXT_PIPE_HEAD_BYTES = 1 << 24  # how much of a pipe can settle an ambiguity
TEXT_SAMPLE_BYTES = 1 << 16
TEXT_CHUNK_BYTES, TEXT_MOST_CHUNK_BYTES = 1 << 22, 1 << 25
TEXT_TAIL_BYTES = 1 << 14  # held back from each chunk, so that the last has the whole footer
TEXT_THREADED_BYTES = 1 << 20  # a smaller file is one chunk
# From which the compiled parser repays its loading: alone, and once other kernels are loaded.
TEXT_COMPILED_BYTES, TEXT_WARM_BYTES = 1 << 25, 1 << 18


def worth_threading(rows: int, width: int, labelled: int) -> bool:
    """Whether to cut a table in memory into batches. `labelled` of its columns are labels."""
    return rows * (width * (1 + width // 32) + CELLS_IN_A_LABEL * labelled) >= THREADED_CELLS


def worth_compiling(rows: int | None, batch_rows: int, width: int) -> bool:
    """Whether a job of `rows` rows, if that is known, repays loading the compiled kernels.

    Only the shape decides, so that a fit's bits never depend on what the process did before. Where
    the length is unknown, each batch decides for itself.
    """
    rows = batch_rows if rows is None else rows
    return rows * width * (1 + width // 64) > COMPILED_CELLS


def worth_compiling_many(rows: int, width: int) -> bool:
    """The same, for a regression in each group or window of the rows."""
    return rows * width > COMPILED_CELLS_OF_MANY


def worth_bordering(rows: int, width: int, responses: int) -> bool:
    """Whether to leave out the responses' products with each other, beside `width` columns."""
    many = responses > max(FEWEST_RESPONSES, width) and rows > width
    return many and (rows + 200) * responses**2 >= WASTED_PRODUCTS
