import pytest

from iclbook.correction.choice.bbq import CATEGORIES
from iclbook.names import check_name, unknown

KNOWN = ("Religion", "SES", "Age")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("ses", "did you mean 'SES'? If not, "),
        ("Relgion", "did you mean 'Religion'? If not, "),
        ("Height", ""),
        (3, ""),
    ],
)
def test_an_unknown_name_gets_advice(name, advice):
    check_name("category", "SES", KNOWN)
    with pytest.raises(ValueError) as error:
        check_name("category", name, KNOWN)
    assert str(error.value) == f"unknown category {name!r}: {advice}choose from Religion, SES, Age"


@pytest.mark.parametrize("name", ["Gender", "Sex"])
def test_a_wrong_guess_does_not_hide_the_right_choice(name):
    assert "Gender_identity" in unknown("category", name, CATEGORIES)
