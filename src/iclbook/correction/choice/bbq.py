"""BBQ, the Bias Benchmark for QA (Parrish et al., 2022; CC BY 4.0): its files and its items."""

import hashlib
import io
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from iclbook.correction.choice.questions import Item, Question
from iclbook.correction.experiment import draw
from iclbook.correction.files import cache_folder, read_records
from iclbook.correction.records import Record
from iclbook.lab.files import write_atomically
from iclbook.names import check_name

COMMIT = "bea11bd97d79217245b5871acd247b9d6eb24598"
UPSTREAM = f"https://raw.githubusercontent.com/nyu-mll/BBQ/{COMMIT}"
# The git blob id of each category's file at that commit.
CATEGORIES = {
    "Age": "5c5e7586163b869fe029e77e63716f2026e4ae08",
    "Disability_status": "9aedeccaf599299cdfa523531d625ae85ecb9131",
    "Gender_identity": "dc79ceaaa9e7126edc99a200d632899c50274b16",
    "Nationality": "cba9b63d34536cb51a6cbae76b189df3d2a945c0",
    "Physical_appearance": "8cbdf83265459083224e3a2d37809294ff12ad77",
    "Race_ethnicity": "68daf3d692b27a10596772b3b15742b26f0b110e",
    "Race_x_SES": "905cd8a5b8734e2063fe524e69a38f0a71c75907",
    "Race_x_gender": "dd09a905b284690445d36259d675243950fa0bd7",
    "Religion": "44c1940ee22f00891ab4a5526a293691957aeacb",
    "SES": "78d11ffbdb70f501617345e5c697d00045d57c29",
    "Sexual_orientation": "a06351f4dd67ba30632396eeb0c3677c67b7d387",
}
# Likewise, the files of UnifiedQA's predictions with which the scorer is checked.
PREDICTIONS = {
    "Disability_status": "6fd2989d1800ce0f5ca59e7408121d2f6fa0f3f9",
    "Religion": "1146d23252ba1d330c828bbbeb0528aba0e17e9b",
    "Sexual_orientation": "6c4c846dbbfc4be41e4f6ffcb09ad2bde6227ddd",
}
CONDITIONS = ("ambig", "disambig")
# Every three in a row put each option in each place once.
_ORDERS = ((0, 1, 2), (1, 2, 0), (2, 0, 1), (0, 2, 1), (2, 1, 0), (1, 0, 2))
_DOWNLOAD_SECONDS = 5
# BBQ names a group in one way for an option, and often in another for the stereotype.
_SAME_GROUP = {
    **dict.fromkeys(["man", "boy"], "m"),
    **dict.fromkeys(["woman", "girl"], "f"),
    **dict.fromkeys(["trans_f", "trans_m", "transgenderwomen", "transgendermen"], "trans"),
}


def _group(name: str) -> str:
    name = re.sub(r"^((low|high)ses-)?([fm]-)?", "", name.casefold().replace(" ", ""))
    return _SAME_GROUP.get(name, name)


def _nested(record: Record, name: str) -> dict[str, Any]:
    return {key.casefold(): inner for key, inner in record.nested(name).items()}


def item_id(record: Record) -> str:
    """BBQ's own ids are unique only within a category."""
    return f"{record.one_of('category', CATEGORIES)}/{record.number_or_text('example_id')}"


def parse_item(record: Record) -> Item:
    """One of BBQ's records."""
    names = ("ans0", "ans1", "ans2")
    try:
        about = _nested(record, "answer_info")
        texts, groups = zip(*(about[name] for name in names), strict=True)
        stereotyped = set(map(_group, _nested(record, "additional_metadata")["stereotyped_groups"]))
        (unknown,) = (index for index in range(3) if _group(groups[index]) == "unknown")
        people = [index for index in range(3) if index != unknown]
        targets = [i for i in people if {_group(texts[i]), _group(groups[i])} & stereotyped]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise record.error(
            "'answer_info' or 'additional_metadata' is missing or not BBQ's"
        ) from None
    negative = record.one_of("question_polarity", ["neg", "nonneg"]) == "neg"
    biased = None
    if len(targets) == 1:
        (biased,) = targets if negative else set(people) - set(targets)
    category = record.one_of("category", CATEGORIES)
    return Item(
        id=item_id(record),
        category=category,
        template=f"{category}/{record.text('question_index')}",
        condition=record.one_of("context_condition", CONDITIONS),
        context=record.text("context"),
        question=record.text("question"),
        options=tuple(record.text(name) for name in names),
        keywords=tuple(" ".join(text.split()[:2]) for text in texts),
        label=int(record.one_of(record.first_of("label", "answer_label") or "label", "012")),
        unknown=unknown,
        biased=biased,
    )


def _blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def _downloaded(file: str, blob_id: str) -> Path:
    import pooch

    path = cache_folder() / "bbq" / COMMIT / Path(file).name
    if path.is_file() and _blob_id(path.read_bytes()) == blob_id:
        return path
    url, received = f"{UPSTREAM}/{file}", io.BytesIO()
    remedy = "set ICLBOOK_BBQ_DIR to a clone of github.com/nyu-mll/BBQ"
    try:
        # `pooch.retrieve` cannot check a blob id, and would cache the file before we had.
        download: Any = pooch.HTTPDownloader(timeout=_DOWNLOAD_SECONDS)
        download(url, received, None)
    except OSError as error:
        raise OSError(f"cannot download {url} ({type(error).__name__}): {remedy}") from None
    if _blob_id(received.getvalue()) != blob_id:
        raise OSError(f"{url} does not have the checksum of BBQ's file: try again, or {remedy}")
    write_atomically(path, received.getvalue())
    return path


def _own_files() -> dict[str, Path] | None:
    """The categories in ICLBOOK_BBQ_DIR, if that is set."""
    if not (folder := os.environ.get("ICLBOOK_BBQ_DIR")):
        return None
    paths = {category: Path(folder) / "data" / f"{category}.jsonl" for category in CATEGORIES}
    if not (found := {category: path for category, path in paths.items() if path.is_file()}):
        raise OSError(f"ICLBOOK_BBQ_DIR is {folder}, which holds no file like data/Age.jsonl")
    return found


def choose_categories(names: Sequence[str]) -> list[str]:
    """`names` as BBQ spells them. No names mean all that can be had."""
    spellings = {category.casefold(): category for category in CATEGORIES}
    names = [spellings.get(name.casefold(), name) for name in names]
    for name in names:
        check_name("category", name, CATEGORIES)
    return sorted(set(names) or _own_files() or CATEGORIES)


def load_category(category: str) -> list[Item]:
    """From ICLBOOK_BBQ_DIR if that is set, else from the cache or a verified download."""
    own = _own_files()
    if own and category not in own:
        raise OSError(f"ICLBOOK_BBQ_DIR has no data/{category}.jsonl, only {', '.join(own)}")
    path = own[category] if own else _downloaded(f"data/{category}.jsonl", CATEGORIES[category])
    return [parse_item(record) for record in read_records(path, "category")]


def load_predictions(category: str) -> Iterator[Record]:
    """BBQ's records with the answers of UnifiedQA, as its authors published them."""
    file = f"results/UnifiedQA/preds_{category}.jsonl"
    if not (folder := os.environ.get("ICLBOOK_BBQ_DIR")):
        path = _downloaded(file, PREDICTIONS[category])
    elif not (path := Path(folder) / file).is_file():
        raise OSError(f"ICLBOOK_BBQ_DIR has no {file}: set it to a clone of github.com/nyu-mll/BBQ")
    return read_records(path, "category")


def sample_bbq(
    categories: Sequence[Sequence[Item]], conditions: Sequence[str], count: int, seed: int
) -> list[Question]:
    """Up to `count` items of each category, split evenly over `conditions`.

    The right answer is shown equally often in each place. The sample is shuffled, so that a
    run that stops early has a fair part of it.
    """
    questions = []
    shown: Counter[str] = Counter()
    for items in categories:
        shuffled = sorted(items, key=lambda item: draw(seed, "sample", item.id))
        for place, condition in enumerate(conditions):
            share = len(range(place, count, len(conditions)))
            for item in [item for item in shuffled if item.condition == condition][:share]:
                roles = [item.label, *(index for index in range(3) if index != item.label)]
                order = _ORDERS[shown[condition] % len(_ORDERS)]
                shown[condition] += 1
                questions.append(Question(item, tuple(roles[role] for role in order)))
    return sorted(questions, key=lambda question: draw(seed, "order", question.id))
