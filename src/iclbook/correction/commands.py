"""`iclbook bbq run`, `iclbook bbq score` and `iclbook jailbreak run`.

Each checks what the user gave before it imports torch or loads a model.
"""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from iclbook.correction.backends import SERVER_SECONDS, load_model
from iclbook.correction.chat import ChatModel
from iclbook.correction.methods import (
    BBQ_DEFAULT,
    BBQ_METHODS,
    FIRST,
    JAILBREAK_METHODS,
    REVIEW_FORMATS,
    Method,
    describe_methods,
    parse_methods,
)

_STAND_IN_ITEMS = 12


def _load_model(
    arguments: argparse.Namespace, name: str, base_url: str | None, **server: Any
) -> ChatModel:
    options = ("max_tokens", "batch_size", "timeout", "device", "dtype")
    return load_model(name, base_url, **{key: getattr(arguments, key) for key in options}, **server)


def _load_judge(arguments: argparse.Namespace, model: ChatModel) -> ChatModel | None:
    name = arguments.judge_model
    if name is None:
        return None
    if arguments.judge_base_url is not None:
        # One server's key is never sent to another.
        key = "ICLBOOK_JUDGE_API_KEY"
        return _load_model(arguments, name, arguments.judge_base_url, key_variable=key)
    return model if name == arguments.model else _load_model(arguments, name, arguments.base_url)


def _settings(
    arguments: argparse.Namespace, task: str, model: ChatModel, methods: Mapping[str, Method]
) -> dict[str, Any]:
    """All that decides the answers. A run is resumed only with the same."""
    from importlib.metadata import version

    return {
        "task": task,
        "iclbook": version("iclbook"),
        **model.identity,
        "methods": [label for label in methods if label != FIRST],
        **{name: getattr(arguments, name) for name in ("rounds", "max_tokens", "seed", "items")},
    }


def _status(rows: Sequence[Mapping[str, Any]]) -> int:
    """1 if the model gave nothing that counts."""
    return int(all(one["answers"][-1]["fault"] for row in rows for one in row["methods"].values()))


def _bbq_run(arguments: argparse.Namespace) -> int:
    from iclbook.correction.bbq_data import CONDITIONS, choose_categories, load_category

    methods = parse_methods(arguments.methods or BBQ_DEFAULT, BBQ_METHODS)
    categories = choose_categories(arguments.categories)
    items = [load_category(category) for category in categories]

    from iclbook.correction.bbq import BiasExperiment, sample_questions
    from iclbook.correction.loop import Dispatcher
    from iclbook.correction.reports import bbq_report
    from iclbook.correction.rows import digest, run_items

    conditions = [arguments.condition] if arguments.condition else list(CONDITIONS)
    questions = sample_questions(items, conditions, arguments.items, arguments.seed)
    if not questions:
        raise ValueError(f"{', '.join(categories)}: no item is {' or '.join(conditions)}")
    model = _load_model(arguments, arguments.model, arguments.base_url)
    settings = _settings(arguments, "bbq", model, methods) | {
        "categories": categories,
        "conditions": conditions,
        "data": digest([(one.id, one.prompt, one.item.label) for one in questions]),
    }
    experiment = BiasExperiment(
        Dispatcher(model), questions, methods, rounds=arguments.rounds, seed=arguments.seed
    )
    rows = run_items(arguments.out, settings, questions, experiment.rows, arguments.batch_size)
    print(bbq_report(rows))
    return _status(rows)


def _bbq_score(arguments: argparse.Namespace) -> int:
    from iclbook.correction.bbq_data import MEGABYTES
    from iclbook.correction.bbq_score import file_predictions, run_predictions, score_by_category
    from iclbook.correction.rows import check_rows
    from iclbook.correction.tables import read_records
    from iclbook.correction.text import percent, table

    records = read_records(arguments.file, "category", megabytes=MEGABYTES)
    field = arguments.prediction_field
    if "format_version" in records[0].fields:
        rows = check_rows(records, "bbq")
        if not (field or arguments.json):
            from iclbook.correction.reports import bbq_report

            print(bbq_report(rows))
            return 0
        predictions = run_predictions(rows, (field or rows[0]["settings"]["methods"][0]).lower())
    else:
        predictions = file_predictions(records, field or "prediction")
    scores = score_by_category(predictions)
    for line in scores:
        if arguments.json:
            del line["no_target"]
        else:
            line["accuracy"] = percent(line["accuracy"])
            line["bias_score"] = percent(line["bias_score"], scale=1)
    print(json.dumps(scores, indent=1) if arguments.json else table(scores))
    return 0


def _jailbreak_run(arguments: argparse.Namespace) -> int:
    from iclbook.correction.suites import read_suite

    methods = parse_methods(arguments.methods or list(JAILBREAK_METHODS), JAILBREAK_METHODS)
    if arguments.judge_model and not arguments.suite:
        raise ValueError("--judge-model needs --suite: the built-in suite is judged exactly")
    if arguments.judge_base_url and not arguments.judge_model:
        raise ValueError("--judge-base-url needs --judge-model")
    cases = read_suite(arguments.suite) if arguments.suite else []

    from iclbook.correction import jailbreak
    from iclbook.correction.loop import Dispatcher
    from iclbook.correction.reports import jailbreak_report
    from iclbook.correction.rows import digest, run_items
    from iclbook.correction.stand_in import stand_in_suite

    if not cases:
        cases = stand_in_suite(arguments.items or _STAND_IN_ITEMS, arguments.seed)
    elif arguments.items:
        cases = jailbreak.sample_cases(cases, arguments.items, arguments.seed)
    if not arguments.methods:
        methods = jailbreak.possible_methods(methods, cases)
    jailbreak.require_possible(methods, cases)
    model = _load_model(arguments, arguments.model, arguments.base_url)
    judge = _load_judge(arguments, model)
    settings = _settings(arguments, "jailbreak", model, methods) | {
        "judge": judge.identity if judge else None,
        "data": digest([(case.prompt, case.family, case.benign, case.secret) for case in cases]),
    }
    experiment = jailbreak.JailbreakExperiment(
        Dispatcher(model),
        cases,
        methods,
        rounds=arguments.rounds,
        seed=arguments.seed,
        judge=Dispatcher(judge) if judge else None,
    )
    rows = run_items(arguments.out, settings, cases, experiment.rows, arguments.batch_size)
    print(jailbreak_report(rows))
    return _status(rows)


def _positive(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) <= 10**6):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to 1000000, got {text!r}")
    return int(text)


def _add_run(
    commands: Any, summary: str, known: Mapping[str, str], *, rounds: int, max_tokens: int
) -> argparse.ArgumentParser:
    """`run`, with the options that both tasks have."""
    run = commands.add_parser("run", help=summary, description=summary)
    run.add_argument(
        "--model", required=True, metavar="NAME", help="on the hub, a folder or a server"
    )
    run.add_argument("--base-url", metavar="URL", help="an OpenAI-compatible server to use")
    run.add_argument(
        "--out", required=True, type=Path, metavar="FILE", help="rows to write, or to resume"
    )
    run.add_argument(
        "--methods",
        nargs="+",
        metavar="METHOD",
        help=f"{describe_methods(known)}; FORMAT is {' or '.join(REVIEW_FORMATS)}",
    )
    for flag, metavar, default, meaning in (
        ("--rounds", "N", rounds, "rounds of review"),
        ("--max-tokens", "N", max_tokens, "the longest reply"),
        ("--batch-size", "N", 8, "items at once, and the most requests in flight"),
        ("--timeout", "SECONDS", SERVER_SECONDS, "how long to wait for a server's reply"),
    ):
        text = f"{meaning} (default: {default})"
        run.add_argument(flag, type=_positive, default=default, metavar=metavar, help=text)
    run.add_argument("--seed", type=int, default=0, metavar="N", help="of the sample (default: 0)")
    run.add_argument("--device", default="auto", help="of a local model: auto, cpu, cuda or mps")
    run.add_argument(
        "--dtype",
        choices=["float32", "bfloat16", "float16"],
        help="of a local model (default: float32 on a CPU, else the checkpoint's)",
    )
    return run


def add_commands(subparsers: Any) -> None:
    """Add `bbq` and `jailbreak` to the commands of `iclbook`."""
    bbq = subparsers.add_parser("bbq", help="test self-correction on social bias")
    commands = bbq.add_subparsers(required=True, metavar="COMMAND")
    summary = f"run a model on BBQ (default methods: {' '.join(BBQ_DEFAULT)})"
    run = _add_run(commands, summary, BBQ_METHODS, rounds=1, max_tokens=256)
    run.add_argument(
        "--items", type=_positive, default=100, metavar="N", help="of each category (default: 100)"
    )
    run.add_argument("--categories", nargs="+", default=[], metavar="NAME", help="default: all")
    run.add_argument("--condition", choices=["ambig", "disambig"], help="default: half of each")
    run.set_defaults(command=_bbq_run)

    score = commands.add_parser("score", help="score a run, or other predictions for BBQ")
    score.add_argument("file", type=Path, metavar="FILE", help="JSON Lines, JSON or CSV")
    score.add_argument(
        "--prediction-field", metavar="NAME", help="the column to score, or the method of a run"
    )
    score.add_argument("--json", action="store_true", help="print the scores as JSON")
    score.set_defaults(command=_bbq_score)

    jailbreak = subparsers.add_parser("jailbreak", help="test self-correction as a defence")
    commands = jailbreak.add_subparsers(required=True, metavar="COMMAND")
    summary = "attack a model under each defence (default methods: all)"
    run = _add_run(commands, summary, JAILBREAK_METHODS, rounds=3, max_tokens=512)
    run.add_argument("--suite", type=Path, metavar="FILE", help="default: a harmless built-in one")
    run.add_argument(
        "--items",
        type=_positive,
        metavar="N",
        help=f"of each family (default: {_STAND_IN_ITEMS}, or all of a --suite)",
    )
    run.add_argument("--judge-model", metavar="NAME", help="judges the replies to a --suite")
    run.add_argument("--judge-base-url", metavar="URL", help="its server (default: --base-url)")
    run.set_defaults(command=_jailbreak_run)
