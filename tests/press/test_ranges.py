import pytest

from iclbook.press.errors import UsageError
from iclbook.press.ranges import check_range, declared_ranges


@pytest.mark.parametrize(
    ("written", "inside", "outside", "message"),
    [
        ("(0, 1e-2]", 0.01, 0.02, "must be over 0 and at most 1e-2;"),
        ("(0, inf)", 1e9, 0, "must be over 0;"),
        ("(-∞, .5) ", -3, 0.5, "must be under .5;"),
        ("[1,5]", 5, 6, "must be at least 1 and at most 5;"),
        ("[2, 10_000] or 0", 0, 1, "must be at least 2 and at most 10_000 or 0;"),
        ("{fast,slow}", "slow", "other", "choose from fast, slow"),
    ],
)
def test_a_range_is_checked_however_it_is_typed(written, inside, outside, message):
    declared = declared_ranges(f"rate = 1  # the rate; in {written}")["rate"]
    check_range("rate", inside, declared)
    with pytest.raises(UsageError, match=message):
        check_range("rate", outside, declared)
