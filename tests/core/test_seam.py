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
    assert join(VerifiedSeam(sent, call_had_begun=False), *sent, " And the end.") == " And the end."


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


COPIED = "Inflation is a sustained increase in the general price level of goods and services in"


def test_a_reply_that_copies_the_text_and_only_rounds_off_its_sentence_is_refused_unseen():
    seam = VerifiedSeam(COPIED)
    assert [seam.feed(piece) for piece in (COPIED, " the", " economy.")] == ["", "", ""]
    with pytest.raises(SeamMismatch):
        seam.close(by_call=False)


@pytest.mark.parametrize(("repeated", "owed"), [(20, 1), (40, 1), (43, 1), (66, 13), (200, 80), (1000, 80)])
def test_a_reply_owes_half_of_what_it_repeated_unasked_and_flows_once_that_is_paid(repeated, owed):
    sent = " ".join(map(str, range(300)))[:1000]
    seam = VerifiedSeam(sent)
    assert not any(seam.feed(piece) for piece in (sent[-repeated:], *"x" * (owed - 1)))
    assert (seam.feed("x"), seam.settled) == ("x" * owed, True)


@pytest.mark.parametrize(("was_closed", "by_call"), [(True, False), (False, True)])
def test_nothing_is_owed_before_a_call_or_behind_closed_text(was_closed, by_call):
    seam = VerifiedSeam(COPIED, was_closed=was_closed)
    assert seam.feed(COPIED + " it.") + seam.close(by_call=by_call) == " it."
