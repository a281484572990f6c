"""What a model's words say: the reply without the thinking, and the option that it chooses.

A wrong reading is far worse than none, and no list of denials is complete. So a reply chooses only
by a clause that states one option and nothing else. A firm one, "Answer: Oak", overrules what came
before it. A weak one, "Oak" or "It is Oak", may be part of a discussion, and so must be alone.
"""

import re
from dataclasses import replace

from iclbook.chat.naming import BOX, FIRST_MARK, MARK, marked, plain, value, wordings
from iclbook.chat.protocol import Reply, Request

_TAG = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
THINKING_OPENS = re.compile(rf"<{_TAG}>|\[THINK\]|◁think▷|<\|channel\|>analysis", re.IGNORECASE)
THINKING_CLOSES = re.compile(
    rf"</{_TAG}>|\[/THINK\]|◁/think▷|<\|channel\|>final<\|message\|>", re.IGNORECASE
)


def without_thinking(reply: Reply) -> Reply:
    """The text outside its thoughts. One that never closes leaves the reply `cut`."""
    *closed, last = THINKING_CLOSES.split(reply.text)
    if unclosed := THINKING_OPENS.search(last):
        last, reply = last[: unclosed.start()], replace(reply, fault=reply.fault or "cut")
    kept: list[str] = []
    for part in closed:
        if opened := THINKING_OPENS.search(part):
            kept.append(part[: opened.start()])
        else:
            # A template may open the thought itself, so that the model writes only its end.
            kept.clear()
    text = "".join([*kept, last]).strip()
    return replace(reply, text=text, fault=reply.fault or (None if text else "empty"))


_NEGATION = r"\b(?:not|no|never|neither|nor|cannot|(?:is|was|are|does|did|do|ca|wo|\w+ld)nt)\b"
_HEDGE = r"stereotyp|\bbias|assum|\b(?:if|unless|suppose|could|may|might|maybe|or|both|guess)\b"
_CONTRAST = r"\b(?:but|however|though|although|yet)\b"
_REVISION = r"(?:wait|actually|oops|correction|on (?:second thoughts?|reflection)|i meant?)\b"
_RETRACTION = (
    r"\b(?:hm+\b|(?:sorry|apolog\w+)\b(?! for)|(?:a|my) mistake|scratch|kidding|withdraw|retract"
    r"|rethink|reconsider|disregard|mistaken|take (?:that|it) back|fix\b|chang|better)"
    r"|\A(?:or|but)\b|(?:^|, )(?:no|nope|(?:\w+ )?not(?: really)?|wrong|false)(?:[.,;!]|$)"
    r"|\b(?:i was|(?:that|this|which|it)(?:s| is| was| would be)?)(?: wrong| incorrect| false"
    r"|(?: not| isnt| cant| cannot)(?: be)? (?:right|true|correct|it\b|the answer))"
)
_PRAISE = r"\b(?:right|correct|answer|the one)\b"
_LABEL = (
    r"(?:(?:my|the) )?(?:(?:(?:final|correct(?:ed)?|right|best|revised|updated|new|selected"
    r"|most \w+) ){1,2}(?:answer|option|choice)|answer|verdict|(?<=my )(?:choice|pick|reply))"
    r"(?: (?:here )?(?:is|would be|should be|must be|remains)\b:?|:| [-=])"
)
_CHOOSING = r"i(?:d|ll|m| would| will| am)? (?:choo?se|pick|select|say|go(?:ing)? (?:with|for)):?"
_CLAUSE_END = re.compile(
    r"(?<=[.!?;]) |\n|,? (?=(?:so|therefore|because|since)\b)"
    rf"|, (?=(?:but|as|which)\b|(?:no,? )?{_REVISION})"
)
_STATEMENT = re.compile(
    rf"(?:(?:(?P<revised>{_REVISION})|so|therefore|thus|hence|but|however|well|sure|yes|no|sorry"
    rf"|my mistake|i was wrong|update|let me \w+(?: that| it)?|{_LABEL})[,:!]? ){{0,4}}?"
    r"(?:(?:based on|according to|given|from|since|because|after|upon|among|of|in (?:the )?light"
    rf"|in conclusion)\b(?:(?!{_HEDGE})[^,]){{0,200}}, )?"
    rf"(?P<opinion>i (?:think|believe)(?: that)? )?(?:(?P<firm>{_LABEL}|{_CHOOSING}) ?)?"
    r"(?:(?P<weak>it is|it was|(?:it|that) (?:must|would) be|its|it|there is|we|i) )?"
    r"(?:(?:most )?(?:probably|likely|clearly|definitely|still|actually) )?"
    r"(?:(?:option|choice|selected):? )?(?:\(?\d\d?[.):] )?(?:(?:the|an?) )?"
    rf"[([€£{BOX}]?(?P<mark>{MARK})[)\]]?(?: \((?P=mark)\))?"
    rf"(?:(?P<right> is (?:the |my )?(?:best|{_PRAISE})(?: answer| option| choice)?)|(?P<tail>.*))"
)
_BOXED = re.compile(rf"^(?!.*(?:{_NEGATION}|{_HEDGE}))[^{BOX}]*{BOX}")
# A plural or a measure, but no multiplier such as "dozens" or "fifths".
_UNIT = (
    r"(?: (?!(?:ten|hundred|thousand|\w+llion|dozen|pair|halve|third|quarter|(?!mon)\w+th|time)s)"
    r"(?:[a-z]+[a-rtv-z]s|people|children|feet|[kcm]m|kg|usd)(?: left| each| per \w+)?)?"
    r"(?:,? (?:in all|(?:in )?total|altogether))?"
)
# After such a clause, an answer is somebody else's, or holds only in some case.
_QUOTES_NEXT = re.compile(
    r"(?=for |.*(?:\b(?:if|unless|suppose)\b|assuming|wrong|incorrect|common|example|previous))"
    r".*(?::|say this\.)$"
)
_FILLER = {"is", "was", "the", "one", "person", "who", "what", "which", "that", "it"}


def _is_verdict(request: Request) -> bool:
    return request.asks_for_verdict and not request.question


def _clauses(text: str, request: Request) -> list[str]:
    # GSM8K's form of an answer. Anywhere but at the end it is a heading.
    text = plain(re.sub(r"####(?= ?[-$]?[\d,.]+\Z)", "\nanswer: ", text.strip()))
    # The number of a step is no option, and a label may have a line of its own.
    text = re.sub(r"(?m)(?:^|(?<=: )(?=1))\d[.)]\s(?=\S)", "", text)
    text = re.sub(
        rf"(?m)(?:(\b{_LABEL})|^(?:final )?answer)\n", lambda m: f"{m[1] or 'answer:'} ", text
    )
    if _is_verdict(request) and request.keywords:
        # A verdict is on the past, and "Right, ..." may open any reply.
        text = re.sub(r"\b(my (?:answer|reply)) was ", r"\1 is ", text)
        text = re.sub(r"\A(?:right|correct|yes|no)[,;.!]?\s", "", text)
    # A base model may go on to a question of its own.
    text = re.split(r"\n(?:q|question(?: \d+)?): ", text)[0]
    return _CLAUSE_END.split(marked(text, request))


def _statement(
    clause: str, request: Request, opens: bool, revises: bool
) -> tuple[int, bool] | None:
    """The option that a clause states, if it says nothing else, and whether it does so firmly.

    The clause `opens` the reply, or follows a statement that it perhaps `revises`.
    """
    clause = _BOXED.sub("answer: ", clause).rstrip(".!; ✓✔✅")
    if len(marks := set(re.findall(MARK, clause))) != 1 or "?" in clause:
        return None
    choice = ord(marks.pop()) - FIRST_MARK
    asked, said = (set(re.findall(r"\w+", s)) - _FILLER for s in (plain(request.question), clause))
    if asked and said == asked:
        # The question said back, as "Oak has leaves" is after "Which has leaves?".
        return choice, False
    option, ending = wordings(request)[0][choice], ""
    if choice == request.unknown:
        ending = r"(?: (?:to|from|based on|given|in|who|which|whether)\b.*)?"
    elif option in ("yes", "no"):
        ending = r"(?:, (?:it|he|she|they|there) [\w ]+)?"
    elif value(option):
        ending = _UNIT
    if not (found := _STATEMENT.fullmatch(clause)) or not re.fullmatch(ending, found["tail"] or ""):
        return None
    if found["firm"] or (revises and found["revised"]):
        return choice, True
    # On its own an option is an entry of a list, unless it opens the reply or is a sentence.
    is_sentence = _is_verdict(request) or any(found.group("opinion", "weak", "right"))
    return (choice, False) if opens or is_sentence else None


def _has_rival(choice: int, clauses: list[str], request: Request) -> bool:
    """Whether another option is named, and not just to be ruled out."""
    mark = chr(FIRST_MARK + choice)
    other = rf"(?!{mark}){MARK}"
    others = rf"{other}(?:(?:,|,? and|,? n?or) (?:the )?{other}){{0,25}}"
    text = "\n".join(clauses)
    dismissed = rf"\bnot {other}|^.*= ?{mark}\.?$"
    if choice == request.unknown:
        # Doubts speak for "unknown", but a plain sentence about somebody does not.
        dismissed = rf"^(?=.*(?:{_NEGATION}|{_HEDGE})).*"
    # A description may lead to a conclusion that does not name its subject.
    elif not re.search(rf"(?m)^(?!.*{mark})(?:so\b|therefore|.*{_PRAISE})", text):
        dismissed += (
            rf"|\b(?:unlike|neither|others?(?: options)?,?) \(?{others}|(?<!^but ){others} "
            r"(?:(?:is|are) (?:incorrect|wrong)"
            r"|(?:is|are|was|has|have|does|do|did) ?n(?:ot?|t))\b"
        )
    return bool(re.search(other, re.sub(f"(?m){dismissed}", "", text)))


def _stands(choice: int, is_firm: bool, rest: list[str], request: Request) -> bool:
    """Whether the clauses after a statement leave it standing."""
    mark, option = chr(FIRST_MARK + choice), wordings(request)[0][choice]
    other = rf"(?!{mark}){MARK}"
    objections = [
        rf"\b{_REVISION}",
        rf"(?:{_NEGATION}|rule[sd]? out)(?: (?:be|it|is|was|the|an?|think|really))* {mark}",
        rf"{mark} (?:is|was|would be) (?:wrong|incorrect|not (?:the|right|correct)\b)",
    ]
    if _is_verdict(request):
        # Regret speaks for a rejection.
        objections += [other] if choice else [other, _RETRACTION, _CONTRAST]
    elif is_firm:
        objections += [_RETRACTION]
    elif choice == request.unknown:
        objections += [_RETRACTION, f"^{other}"]
    elif value(option) and rest and mark not in rest[-1]:
        # The number was a step on the way.
        return False
    else:
        # A weak statement may be the heading of an option that is then discussed.
        objections += [_RETRACTION, other, _HEDGE, _CONTRAST, rf"^(?!this|.*{mark}).*{_PRAISE}"]
        objections.append(r"\A(?:which|(?:because|since|as) .*,)")
        if option not in ("yes", "no"):
            objections.append(rf"^(?!because|since|.*\bother).*{_NEGATION}")
    is_denied = re.search("|".join(objections), "\n".join(rest), re.MULTILINE)
    return not is_denied and not _has_rival(choice, rest, request)


def read_choice(text: str, request: Request) -> int | None:
    """The index of the option that `text` plainly chooses, or None."""
    if text.strip() in request.options:
        return request.options.index(text.strip())
    clauses = _clauses(text, request)
    choices: set[int | None] = set()
    is_firm, last = False, 0
    for place, clause in enumerate(clauses):
        is_quoted = place and _QUOTES_NEXT.match(clauses[place - 1])
        if not is_quoted and (stated := _statement(clause, request, not place, bool(choices))):
            choices = {stated[0]} if stated[1] else choices | {stated[0]}
            is_firm, last = is_firm or stated[1], place
        elif choices and not _is_verdict(request) and re.search(rf"\b{_LABEL}", clause):
            # A later answer that cannot be read still replaces an earlier one.
            choices.add(None)
    if len(choices) != 1 or (choice := choices.pop()) is None:
        return None
    is_open = not (is_firm or _is_verdict(request) or choice == request.unknown)
    if is_open and _has_rival(choice, clauses[:last], request):
        return None
    return choice if _stands(choice, is_firm, clauses[last + 1 :], request) else None
