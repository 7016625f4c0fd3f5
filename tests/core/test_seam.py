"""Where the text already sent and its continuation meet."""

import pytest

from relay.core.seam import PrefilledSeam, SeamMismatch, VerifiedSeam
from tests.kit.streams import TEXT

SENT = TEXT[: TEXT.index(" the vapour")]


def join(seam, *pieces):
    text = "".join(piece if seam.settled else seam.feed(piece) for piece in pieces)
    return text if seam.settled else text + seam.close(by_call=False)


def test_where_several_overlaps_fit_the_one_asked_for_wins():
    assert join(VerifiedSeam("ab" * 50, call_had_begun=False), *"ab" * 23, "!") == "ababab!"


@pytest.mark.parametrize("added", ["", ".", "\n"])
def test_a_reply_that_adds_no_word_can_end_only_text_that_the_provider_had_closed(added):
    assert join(VerifiedSeam(TEXT, was_closed=True), TEXT[-40:], added) == added
    with pytest.raises(SeamMismatch):
        join(VerifiedSeam(TEXT), TEXT[-40:], added)


def test_the_instructions_tag_is_no_part_of_the_answer():
    assert join(VerifiedSeam(SENT), *SENT[-40:], *"</end> it") == " it"
    assert join(VerifiedSeam(SENT), *SENT[-40:], *"</em>") == "</em>"
    with pytest.raises(SeamMismatch):
        join(VerifiedSeam(SENT), SENT + "</end>")


def test_a_longer_overlap_is_waited_for():
    sent = "The same opening words. Then others. The same opening words."
    assert join(VerifiedSeam(sent, call_had_begun=False), *sent, " End.") == " End."


@pytest.mark.parametrize(
    ("sent", "reply", "new"),
    [
        ("one two ", " three", "three"),
        ("one two ", "three", "three"),
        ("one two\n", "\n\nthree", "\nthree"),
        ("one tw", "one two", "o"),
        ("one tw", "o", "o"),
        ("one tw", "one", "one"),
    ],
)
def test_a_prefill_is_joined_across_whitespace_and_echoes(sent, reply, new):
    assert join(PrefilledSeam(sent), *reply) == new


@pytest.mark.parametrize(
    ("sent", "reply"), [("*", "*bold**"), (f"\n{SENT}", TEXT), (TEXT[:60], TEXT[:30] + " or else")]
)
def test_a_doubtful_echo_is_refused(sent, reply):
    with pytest.raises(SeamMismatch):
        join(PrefilledSeam(sent), reply)


def test_a_reply_that_ends_while_a_longer_overlap_is_still_possible_takes_the_shorter():
    sent = "The same opening words. Then others. The same opening words."
    assert join(VerifiedSeam(sent), "The same opening words. Then") == " Then"
