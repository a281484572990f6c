"""The three sizes at which a chapter runs."""

from typing import TypeVar

from iclbook.names import check_name

PROFILES = ("smoke", "laptop", "paper")

T = TypeVar("T")


def by_profile(profile: str, *, smoke: T, laptop: T, paper: T) -> T:
    """Pick the value that belongs to `profile`."""
    check_name("profile", profile, PROFILES)
    return {"smoke": smoke, "laptop": laptop, "paper": paper}[profile]
