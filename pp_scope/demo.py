"""The demo's synthetic data: messages to a help desk, and hand gestures as a band of six sensors would record them.

The messages come from six businesses, each with its own jargon.
Some sentences carry a cue that all businesses share. Most name a thing in the sender's own words, which may
follow the label, mislead, or mean nothing. A few labels are wrong, so no method can reach zero error.
"""

from __future__ import annotations

import random
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any, NamedTuple

import numpy as np

LABELS = ("billing", "technical")
DAYS = 181

CUE_RATE = 0.3  # A sentence has a cue that every scope shares.
JARGON_RATE = 0.8  # It names one of the scope's words for a label, rather than a neutral one.
STRAY_RATE = 0.1  # A cue or a word belongs to the other label.
WRONG_LABEL_RATE = 0.02


class Business(NamedTuple):
    name: str
    rows: int
    billing_share: float
    billing: str
    technical: str
    neutral: str


# fmt: off
TRAINING = (
    Business("bookshop", 100, 0.5,
             "royalty consignment markup giftcard preorder wholesale postage voucher deposit",
             "scanner barcode catalogue ereader till storefront webshop printer login",
             "paperback poetry shelves author reading basement window"),
    Business("gym", 100, 0.55,
             "membership dues joining freeze instalment guestpass renewal voucher levy",
             "turnstile keyfob treadmill wristband timetable app speaker login kiosk",
             "yoga sauna trainer weights pool lockers studio"),
    Business("hotel", 100, 0.45,
             "minibar folio surcharge cancellation prepayment commission tariff deposit upgrade",
             "keycard wifi thermostat switchboard television router lift kiosk printer",
             "lobby breakfast suite terrace concierge wedding garden"),
)
NEW = (
    Business("airline", 200, 0.5,
             "fare miles baggage rebooking waiver airfare duty compensation surcharge",
             "checkin seatmap tracker gate radio manifest simulator headset kiosk",
             "crew lounge runway cabin hangar charter winter"),
    Business("clinic", 160, 0.35,
             "copay insurer deductible claim premium reimbursement coverage excess instalment",
             "portal xray telehealth pager monitor dictation ultrasound charting scanner",
             "ward nurses pharmacy reception patients vaccine dental"),
    Business("school", 120, 0.6,
             "tuition bursary scholarship stipend grant donation allowance arrears levy",
             "projector whiteboard gradebook tablets intranet webcam firewall laptops wifi",
             "library pupils sports term canteen exams music"),
)
CUES = (
    ("we were charged twice for the {}", "the invoice has the wrong {}", "please refund the {}",
     "our payment for the {} is overdue", "send a receipt for the {}", "why did the price of the {} rise",
     "the {} is missing from our statement", "we need credit for the {}", "how much is the {}",
     "the bank declined the {}", "there is no tax on the {}", "can we get a discount on the {}"),
    ("the {} keeps crashing", "we get an error from the {}", "the {} is very slow",
     "we cannot connect to the {}", "the {} broke after the update", "how do we install the {}",
     "the {} shows a blank screen", "we had to restart the {}", "the {} rejects every password",
     "there is a bug in the {}", "the {} is offline", "can you reset the {}"),
)
PLAIN = ("a question about the {}", "could you look at the {}", "something is wrong with the {}",
         "any news on the {}", "it concerns the {}", "we wrote last week about the {}",
         "who handles the {}", "the {} needs attention", "still waiting on the {}", "please check the {}",
         "my colleague mentioned the {}", "same problem with the {}", "call us about the {}",
         "the {} changed again", "we need help with the {}", "not sure about the {}")
# fmt: on
OPENINGS = ("", "", "", "Hello.", "Hi.", "Good morning.", "Urgent.")
CLOSINGS = ("", "", "", "Thanks.", "Thank you.", "Regards.", "Reference {}.")

GESTURES = ("fist", "open", "pinch", "point")
SENSORS = tuple(f"sensor_{number}" for number in range(1, 7))
TRAINING_PEOPLE, NEW_PEOPLE = ("p1", "p2", "p3", "p4"), ("p5", "p6")
ROWS = 240
#: What each gesture does to each sensor.
_PATTERNS = np.array([[5, 4, 1, 0, 1, 3], [1, 1, 4, 5, 2, 0], [4, 1, 0, 3, 4, 1], [1, 4, 2, 1, 5, 3]])


def messages(businesses: tuple[Business, ...], start: date, seed: int) -> list[dict[str, str]]:
    """Half a year of messages in order of date, with the keys id, date, scope, text and label."""
    chance = random.Random(seed)
    days = sorted((chance.randrange(DAYS), business) for business in businesses for _ in range(business.rows))
    rows = []
    for number, (day, business) in enumerate(days, 1):
        label = int(chance.random() >= business.billing_share)
        sentences = [_sentence(chance, business, label, day) for _ in range(chance.randint(3, 5))]
        closing = chance.choice(CLOSINGS).format(chance.randrange(10_000, 100_000))
        rows.append(
            {
                "id": f"{start:%y%m}-{number:04}",
                "date": str(start + timedelta(day)),
                "scope": business.name,
                "text": " ".join([chance.choice(OPENINGS), *sentences, closing]).strip(),
                "label": LABELS[label ^ (chance.random() < WRONG_LABEL_RATE)],
            }
        )
    return rows


def _sentence(chance: random.Random, business: Business, label: int, day: int) -> str:
    cues = CUES[label ^ (chance.random() < STRAY_RATE)]
    jargon = (business.billing, business.technical)[label ^ (chance.random() < STRAY_RATE)]
    words = (jargon if chance.random() < JARGON_RATE else business.neutral).split()
    # Each word has its season, so the vocabulary also drifts from month to month.
    weights = [1 / (1 + abs(place - day / DAYS * len(words))) for place in range(len(words))]
    pattern = chance.choice(cues if chance.random() < CUE_RATE else PLAIN)
    return pattern.format(chance.choices(words, weights)[0]).capitalize() + "."


def recordings(people: tuple[str, ...], seed: int) -> Iterator[dict[str, Any]]:
    """The band sits differently on each person, which moves every gesture; and each makes them in their own way."""
    rng = np.random.default_rng(seed)
    for person in people:
        centres = 20 + _PATTERNS + rng.normal(0, 2.0, len(SENSORS)) + rng.normal(0, 0.6, _PATTERNS.shape)
        for number, label in enumerate(rng.choice(len(GESTURES), ROWS, p=rng.dirichlet([15] * len(GESTURES))), 1):
            values = dict(zip(SENSORS, map("{:.2f}".format, rng.normal(centres[label], 1.2)), strict=True))
            yield {"id": f"{person}-{number}", "scope": person, **values, "label": GESTURES[label]}
