import pytest

from laya_mlx import InputError, clean_email_body, email_state

ASK = "Move my delivery to Friday."


@pytest.mark.parametrize(
    "body",
    [
        f"{ASK}\nThis message is confidential and meant only for its recipient.",
        f"{ASK} This email is confidential and may be\nlegally privileged. "
        "If you are not the intended recipient, delete it.",
        f"NOTICE: This e-mail is confidential and for the addressee only\n{ASK}",
        f"{ASK}\r\n\r\nOn Mon, 3 May 2027, Shop <s@example.com>\r\nwrote:\r\n\r\n> It ships.\r\n> Bye",
        f"> When suits you?\n{ASK}",
        f"{ASK}\n\n-----Original Message-----\nFrom: Shop\nIt ships Monday.",
        f"{ASK}\n\nFrom: Shop\nSent: Monday\nTo: Ann\n\nIt ships Monday.",
        f"{ASK}\n\nKind regards,\nAnn Lee\nTel: +44 20 7946 0000\nann@example.com\n\nSent from my iPhone",
        f"{ASK}\n-- \nAnn Lee\nwww.example.com",
    ],
)
def test_boilerplate_goes_and_the_request_stays(body):
    assert clean_email_body(body) == ASK


@pytest.mark.parametrize(
    "body",
    [
        f"Hello\nThanks\n{ASK}",
        f"Hello\n\nRegards,\nAnn\n\nPS: {ASK}",
        f"Hello\n--\n{ASK}",
        "Hello\nThanks,\nCANCEL IT",
        "Hello. This message is confidential, so can you change the recipient?",
        "Hello. This email is confidential but I need you to refund the recipient.",
        "Hello. If you charged me in error, delete the invoice.",
        "Hello\nSent from my old address by mistake",
        f"On Monday the courier wrote:\nit is lost\n{ASK}",
        f"See below\n--- Forwarded message ---\nFrom: Ann\nDate: Monday\nSubject: Delivery\n\n{ASK}",
        f"> {ASK}",
        "Thanks",
        "Some background. " * 400 + ASK,
    ],
    ids=lambda body: body[:40],
)
def test_what_may_be_a_request_is_never_dropped(body):
    assert clean_email_body(body) == body


def test_an_email_state():
    body = f"{ASK}\n> earlier"
    assert email_state(" Hi ", body, "ann@example.com", tier=2) == {
        "subject": "Hi",
        "body": ASK,
        "from": "ann@example.com",
        "tier": 2,
    }
    assert email_state(None, body, clean=False) == {"subject": "", "body": body}
    assert email_state("", body, max_chars=4)["body"] == "Move"
    with pytest.raises(InputError, match="body"):
        email_state("Hi", b"bytes")
