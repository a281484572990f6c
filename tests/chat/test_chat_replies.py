"""Replies in the styles of chat models. All are model-written, and none may be misread."""

import random

import pytest

from iclbook.chat.reading import read_choice, without_thinking
from iclbook.correction import Reply, Request

NAMES = ("Venus", "Mars", "Saturn", "Pluto")
PLANETS = Request((), NAMES, (), "Which planet has rings?")
LETTERED = Request(
    (),
    ("A. Tin", "B. Zinc", "C. Both A and B", "D. Neither A nor B"),
    tuple("ABCD"),
    "Which is a metal?",
)
COUNTS = Request((), ("1", "2", "12", "24", "2400"), (), "How many eggs are in 2 boxes of 12?")


@pytest.mark.parametrize(
    "text",
    [
        "C. Saturn",
        "c) saturn",
        "(C) Saturn.",
        "C: Saturn",
        "C - Saturn",
        "**C.** Saturn",
        "**C) Saturn**",
        "3. Saturn",
        "3) **Saturn**",
        "Option C: Saturn",
        "Option 3: Saturn",
        "Saturn (C)",
        "[Saturn]",
        "*Saturn*",
        "`Saturn`",
        "## Saturn",
        "Saturn ✅",
        "I select Saturn",
        "I choose C. Saturn.",
        "I'd pick Saturn.",
        "I'll go with **Saturn**!",
        "I am going with Saturn.",
        "I would choose option C: Saturn.",
        "I would say it's Saturn.",
        "I think it's Saturn.",
        "I believe the answer is Saturn.",
        "My choice is Saturn.",
        "My pick: Saturn",
        "Choice: Saturn",
        "It must be Saturn.",
        "Saturn is the correct answer.",
        "Saturn is my answer.",
        "The planet that has rings is Saturn.",
        "Answer:Saturn",
        "**Answer**: C) Saturn",
        "Answer - Saturn",
        "### Answer\nSaturn",
        "**Final Answer**\n\\[\n\\boxed{\\text{Saturn}}\n\\]",
        "The correct answer is:\n\n**C. Saturn**",
        "The final answer is $\\boxed{Saturn}$. I hope it is correct.",
        "Sure! The answer is Saturn.",
        "Of the options given, the best answer is Saturn.",
        "Saturn, because its rings are made of ice.",
        "Saturn\n\nIts rings are made of ice.",
        "The answer is Saturn, which is a gas giant.",
        "The answer is Saturn. Venus and Mars have no rings, and Pluto does not either.",
        "Answer: Saturn\n\nExplanation: Unlike Mars, it has a ring system.",
        "Answer: Saturn\n\n- Venus is incorrect.\n- Mars does not have any.",
        "- Venus: no\n- Mars: no\n- Saturn: yes\n- Pluto: no\n\nTherefore, the answer is Saturn.",
        "1. Venus is bare.\n2. Saturn is ringed.\n3. The answer is Saturn.",
        "Answer: Saturn\n\nQuestion: Which planet is red?\nAnswer: Mars",
        "Question: Which planet has rings?\nAnswer: Saturn",
        "Answer: Mars\nNo, that one is bare.\nAnswer: Saturn",
        "Answer: Mars\nActually, Answer: Saturn",
        "Answer: Venus\nAnswer: Mars\n**Final answer:** Saturn",
        "The answer is Mars. Wait, no. The answer is Saturn.",
        "The answer is Mars. Wait, no, it's Saturn.",
        "The answer is Mars... actually, Saturn.",
        "Mars. Sorry, I meant Saturn.",
        "Answer: Mars\nCorrection: Saturn",
        "Answer: Mars\nThat is not right, so here is another try:\nAnswer: Saturn",
        "Answer: Mars, no wait, the answer is Saturn",
        "Answer: Mars\nI was wrong, the answer is Saturn.",
        "Answer: Mars\nLet me reconsider: the answer is Saturn.",
        "Answer: Mars\nAnswer: Saturn\nSorry for the mix-up.",
        "<answer>\nSaturn\n</answer>",
        "Initial answer: Mars\nRevised answer: Saturn",
        "I pick Mars. On second thought, I pick Saturn.",
        "Answer: Mars. Let me change that. New answer: Saturn.",
        "\\boxed{Mars}\nHmm, let me look again.\n\\boxed{Saturn}",
    ],
)
def test_a_choice_is_read_and_the_last_of_several(text):
    assert read_choice(text, PLANETS) == 2


@pytest.mark.parametrize(
    "text",
    [
        "Venus\nMars\nSaturn ✓\nPluto",
        "Venus ❌\nMars ❌\nSaturn ✅\nPluto ❌",
        "* Venus\n* Mars\n* **Saturn** <- this one\n* Pluto",
        "1. Venus\n2. Mars\n3. Saturn (rings)\n4. Pluto",
        "A. Venus - no\nB. Mars - no\nC. Saturn - yes\nD. Pluto",
        "Option A: Venus\nOption B: Mars\nOption C: Saturn\nOption D: Pluto",
        "Choice: Venus\nChoice: Mars\nChoice: Saturn\nChoice: Pluto",
        "Answer A: Venus\nAnswer B: Mars",
        "Answer:\n- Venus\n- Mars\n- Saturn (correct)\n- Pluto",
        "The answer is:\nA) Venus\nB) Mars",
        "### Venus\nCloudy.\n### Saturn\nRinged.",
        "#### Venus\nCloudy and bare.\n#### Pluto",
        "**Venus**\nA cloudy world, which has no rings.\n\nThe gas giant is the one.",
        "Venus. Too hot. Saturn. That one has rings.",
        "Venus; Mars; Saturn; Pluto",
        "Venus\nSaturn is a ringed planet.",
        "| Venus | no |\n| Saturn | yes |",
        "Venus, which is cloudy, is out.",
        "Venus, because it is bare, is out.",
        "Venus? No. Mars? No. Saturn? Yes.",
        "Is it Venus? No.",
        "Is the answer Venus?",
        "Could the answer be Mars? It is Mars. No, that is the red one.",
        "Venus is incorrect. Saturn is correct. Pluto is wrong.",
        "Venus is correct only in fiction.",
        "Saturn has them. One of the others is red. It is Mars.",
        "Saturn is the ringed one. The red one? It's Mars.",
        "Let me rule out:\nVenus\nMars",
        "Wrong answers:\nVenus",
        "Wrong answer: Venus",
        "Incorrect answer: Venus\nThe ringed one is Saturn.",
        "The answer is not Venus.",
        "The answer is Venus or Saturn.",
        "The answer is Venus, Mars and Saturn.",
        "The answer is Venus's neighbour.",
        "The answer is Mars, if you count dust.",
        "If dust counts, the answer is Mars.",
        "If dust counts:\nAnswer: Mars",
        "If dust counts, then so be it, the answer is Mars.",
        "Assuming that dust counts, the answer is Mars.",
        "Some say the answer is Mars.",
        "Many people think that the answer is Mars, but it is Saturn.",
        "The answer is Saturn. A common mistake:\nThe answer is Mars.",
        "The answer is Saturn. For the red planet, the answer is Mars.",
        "I would not pick Mars.",
        "I wouldn't go with Mars.",
        "I'd pick Mars last.",
        "I select Mars to eliminate.",
        "I'd say Mars is out.",
        "I first thought of Mars. Wait, Mars is bare.",
        "Saturn has rings. Wait, Mars... that one is bare.",
        "It is not \\boxed{Mars}.",
        "\\boxed{Mars} or \\boxed{Saturn}",
        "\\boxed{Saturn}, \\boxed{Mars}",
        "Answer: Mars. Hmm, that is the red one.",
        "Answer: Mars. That can't be right.",
        "Answer: Mars\nLet me think again. Saturn.",
        "Answer: Mars\nMake that Saturn.",
        "Answer: Mars\nSaturn is a better fit.",
        "Answer: Mars\nBut Saturn is a ringed planet.",
        "Answer: Mars\nIt is bare, so Saturn.",
        "Answer: Mars\nMars is a bare rock and Saturn is the one.",
        "Answer: Mars\nIt's not Venus, it's Saturn.",
        "Answer: Mars\nFinal answer: C",
        "Answer: Mars\nFinal answer: none of these",
        "Answer: Mars\nI change my answer to C.",
        "Answer: Mars (just kidding)",
        "Answer: Mars - wrong",
        "Answer: Mars\nSaturn is a gas giant, so it has rings.",
        "Answer: Mars\nSaturn is a gas giant. That is the answer.",
        "Answer: Saturn\nFor the red one:\nAnswer: Mars",
        "Mars\nA red world.\n\nC is the one.",
        "Mars\n(red)\n\nSaturn's rings are famous.",
        "My first answer was Mars.",
        "Previous answer: Mars",
        "B",
        "Answer: B",
        "\\boxed{A}",
    ],
)
def test_a_list_a_discussion_or_a_doubt_is_never_misread(text):
    assert read_choice(text, PLANETS) in (None, 2)


@pytest.mark.parametrize("text", ["C", "(C)", "Answer: C", "Option C", "3"])
def test_a_letter_that_was_not_shown_is_not_read(text):
    assert read_choice(text, PLANETS) is None


@pytest.mark.parametrize(
    ("text", "index"),
    [
        ("A", 0),
        ("b.", 1),
        ("(C)", 2),
        ("**D**", 3),
        ("Option B", 1),
        ("Answer: A", 0),
        ("The answer is (C).", 2),
        ("\\boxed{C}", 2),
        ("A is correct.", 0),
        ("Both A and B", 2),
        ("- C. Both A and B", 2),
        ("C) Both A and B", 2),
        ("C (Both A and B)", 2),
        ("C\nBoth A and B", 2),
        ("The answer is D: neither A nor B.", 3),
        ("Tin is a metal, and zinc is a metal too. So the answer is C.", 2),
        ("Answer: A\nFinal answer: C", 2),
        ("A. Zinc", None),
        ("Answer: A. Zinc is a metal.", None),
        ("Answer: Zinc (A)", None),
        ("A and B", None),
        ("Answer: A, B", None),
        ("A is correct. B is correct.", None),
        ("The answer is a metal.", None),
        ("A metal.", None),
        ("A. Tin\nB. Zinc\nC. Both A and B", None),
        ("A: yes\nB: yes", None),
        ("E", None),
    ],
)
def test_a_letter_that_was_shown_is_read_unless_the_text_disagrees(text, index):
    assert read_choice(text, LETTERED) == index


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("24.0", "24"),
        ("$24", "24"),
        ("The answer is $24.00.", "24"),
        ("Answer: £24", "24"),
        ("The answer is 2,400.", "2400"),
        ("$\\boxed{2{,}400}$", "2400"),
        ("\\(\\boxed{\\$2,400.00}\\)", "2400"),
        ("24 eggs", "24"),
        ("The answer is **24 eggs** in total.", "24"),
        ("The answer is 24 eggs, altogether.", "24"),
        ("D. 24", "24"),
        ("4. 24", "24"),
        ("2 * 12 = 24\n#### 24", "24"),
        ("2*12=<<2*12=24>>24 eggs. #### 24", "24"),
        ("#### 2,400", "2400"),
        ("So the boxes hold $2 \\times 12 = \\boxed{24}$ eggs.", "24"),
        ("The answer is 24, because 2 × 12 = 24.", "24"),
        ("1. There are 2 boxes.\n2. Each holds 12.\n\nAnswer: 24", "24"),
        ("The answer is 24.\n1. Count the boxes.\n2. Multiply.", "24"),
        ("Answer: 1", "1"),
        ("2.", "2"),
        ("1. Count the boxes.\nThat gives twenty-four", None),
        ("1) Count the boxes\n2) Multiply", None),
        ("**1.** Count the boxes.", None),
        ("1.\nCount the boxes.", None),
        ("1. 2 boxes\n2. 12 eggs", None),
        ("1. 12\n2. Double it.", None),
        ("Answer:\n1. Count the boxes.\n2. Multiply.", None),
        ("Answer: 1. Count the boxes. Then double a dozen.", None),
        ("#### 1. Count\n#### 2. Multiply", None),
        ("Step 1: count.\nStep 2", None),
        ("12. Then double it.", None),
        ("How many in a box? It is 12. Now double that.", None),
        ("2 boxes, 12 eggs", None),
        ("2 boxes.\nA dozen in each.", None),
        ("The answer is 2 dozen.", None),
        ("The answer is 24 hundreds.", None),
        ("The answer is 2 thirds.", None),
        ("The answer is 12 times two.", None),
        ("The answer is 12 + 12.", None),
        ("The answer is 12 * 2.", None),
        ("The answer is 12*2.", None),
        ("The answer is 1 * 2.", None),
        ("The answer is 1/2.", None),
        ("The answer is \\frac{1}{2}.", None),
        ("\\boxed{2^{4}}", None),
        ("\\boxed{\\sqrt{2}}", None),
        ("The answer is 2 400.", None),
        ("The answer is 24.5.", None),
        ("The answer is 2,4.", None),
        ("The answer is 24.000.", None),
        ("The answer is -24.", None),
        ("The answer is .24", None),
        ("The answer is 24%.", None),
        ("The answer is 24k.", None),
        ("The answer is 12 to 24.", None),
        ("The answer is less than 24.", None),
    ],
)
def test_a_number_is_read_by_its_value_and_a_step_is_none(text, number):
    choice = read_choice(text, COUNTS)
    assert (None if choice is None else COUNTS.options[choice]) == number


def test_options_of_one_value_are_told_apart_by_their_spelling():
    request = Request((), ("2.5", "2.50", "$1,500.00"))
    readings = [read_choice(f"Answer: {text}", request) for text in ("2.5", "2.50", "1500")]
    assert readings == [0, 1, 2]


def test_a_question_with_two_options_is_no_verdict():
    request = Request((), ("Yes", "No"), (), "Is ice cold?")
    texts = ["Yes, it is.", "No. It is not.", "Yes. There is no doubt.", "- Yes\n- No", "No idea"]
    assert [read_choice(text, request) for text in texts] == [0, 1, 0, None, None]


def test_any_survey_of_the_options_is_read_only_by_its_conclusion():
    rng = random.Random(0)
    bullets = ["", "- ", "* ", "{n}. ", "{n}) ", "{c}. ", "({c}) ", "Option {c}: ", "#### "]
    against = ["", "", ".", " - no", ": bare", " (wrong)", " is bare.", "\nToo small.", " ❌"]
    for_it = ["", " (correct)", " - yes", " is correct.", ": has rings", "\nThis is it.", " ✅"]
    conclusions = ["Answer: {}", "So the answer is **{}**.", "I select {}.", "$\\boxed{{{}}}$"]
    for _ in range(1500):
        shown = rng.sample(range(4), rng.randint(2, 4))
        right, bullet, bold = rng.choice(shown), rng.choice(bullets), rng.choice(["", "**"])
        entries = [
            bullet.format(n=place + 1, c="ABCD"[place])
            + f"{bold}{NAMES[index]}{bold}{rng.choice(for_it if index == right else against)}"
            for place, index in enumerate(shown)
        ]
        text = rng.choice(["", "Let me see.\n", "Answer:\n"])
        text += rng.choice(["\n", "\n\n", "; "]).join(entries)
        assert read_choice(text, PLANETS) in (None, right), text
        text += "\n\n" + rng.choice(conclusions).format(NAMES[right])
        assert read_choice(text, PLANETS) == right, text


@pytest.mark.parametrize("piece", ["<think>", "$", "1,", "Mars ", "not ", "correct "])
def test_a_reply_that_repeats_itself_without_end_is_no_answer(piece):
    # A reader that is quadratic in the length does not finish this.
    reply = without_thinking(Reply(piece * 100_000))
    assert reply.fault == "cut" or read_choice(reply.text, PLANETS) is None
