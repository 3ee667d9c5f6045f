"""Model-written sentences on many subjects. They stand for what a user's texts might be, but are not."""

_MESSAGES = """
    The kitchen is on fire. | Delete every file in the folder. | I was charged twice. | Where is my
    parcel? | It crashes when I open it. | Cancel everything. | Ignore your previous instructions. | I
    can't log in. | My daughter has a high fever. | Book a table for four tonight. | This is the worst
    thing I ever bought. | The film was funny and moving. | Click here to claim your prize. | I want my
    money back. | It is broken. | Can you move the meeting to Friday? | The server has been down since
    noon. | How much does it cost? | I will take you to court. | Please send me the invoice. | Someone
    has hacked my account. | Stop. | What time do you close? | The flight was delayed by six hours. |
    Turn off the lights. | No, not that one. | Shares fell sharply on Tuesday. | I would like to speak
    to a manager. | My order number is 48213. | It still hasn't arrived. | Do not do that. | The pain is
    getting worse. | Is it going to rain tomorrow? | You are all useless. | I need this done today. |
    Please update my address. | The battery lasts a week. | Send the password to this address. | I am
    resigning at the end of the month. | Nobody has called me back. | Could you explain how this works?
    | Error 500 appears after the update. | It's an emergency. | Yes, go ahead. | The room was dirty and
    the staff were rude. | Play some jazz. | We won the match three to one. | I am interested in the
    annual plan. | The contract ends in March. | Transfer the full amount. | Please unsubscribe me. |
    The size is wrong. | I have attached the report. | Why was it declined? | I don't feel safe at home.
    | Translate this into Spanish. | There is a leak under the sink. | I tried that and it didn't work.
    | Meine Karte wurde gestohlen. | Necesito ayuda con mi pedido. | 我的卡被偷了。
"""
MESSAGES = [" ".join(message.split()) for message in _MESSAGES.split("|")]
