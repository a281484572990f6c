import pytest

from iclbook.correction.choice.bbq import CATEGORIES
from iclbook.names import check_name, unknown

FEW = ("Religion", "SES", "Age")
MANY = (*FEW, *map(str, range(20)))


@pytest.mark.parametrize(
    ("name", "known", "advice"),
    [
        ("ses", FEW, "did you mean 'SES'? If not, choose from Religion, SES, Age"),
        ("Relgion", MANY, "did you mean 'Religion'?"),
        ("Height", MANY, f"choose from {', '.join(MANY)}"),
        (3, FEW, "choose from Religion, SES, Age"),
    ],
)
def test_an_unknown_name_gets_advice(name, known, advice):
    check_name("category", "SES", known)
    with pytest.raises(ValueError) as error:
        check_name("category", name, known)
    assert str(error.value) == f"unknown category {name!r}: {advice}"


@pytest.mark.parametrize("name", ["Gender", "Sex"])
def test_a_wrong_guess_does_not_hide_the_right_choice(name):
    assert "Gender_identity" in unknown("category", name, CATEGORIES)
