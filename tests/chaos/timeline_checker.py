"""Compares what a session ended with to the feed that it was sent, in whatever order.

A `timeline` note has:
- `sent_bars` and `bars`: each bar's number, close and volume;
- `sent_stories`: their texts, in the order of their times;
- `judged`: the text and the answer of each judgement in history;
- `came`: the alert, the bar's number or the story's text, and the id of each webhook.

A feed with bars is watched by `high` and `news`, which turn true at each high bar. One without is watched by `bad`.
"""

from collections import Counter

from tests.chaos.alert_checker import HIGH


def violations(note):
    session, found = note["session"], []
    if note["bars"] != note["sent_bars"]:
        found.append(f"misplaced: {session} has the bars {note['bars']}, and was sent {note['sent_bars']}")
    judged, sent = Counter(text for text, _ in note["judged"]), Counter(note["sent_stories"])
    if sent - judged:
        found.append(f"unjudged: {session} has no judgement of {list(sent - judged)}")
    if judged - sent:
        found.append(f"doubled: {session} has one judgement too many of {list(judged - sent)}")
    if not (owed := due(note)):
        found.append(f"aborted: no alert of {session} was due, so none was checked")
    if lost := undelivered(note):
        found.append(f"unalerted: {session} did not send {sorted(lost)}")
    came = Counter((alert, subject) for alert, subject, _ in set(map(tuple, note["came"])))
    if extra := came - Counter(owed):
        found.append(f"misfired: {session} also sent {sorted(extra)}")
    return found


def due(note):
    if bars := note["sent_bars"]:
        return {(alert, number) for alert in ("high", "news") for number, close, _ in bars if close >= HIGH}
    return {("bad", text) for text, answer in note["judged"] if answer == "bad"}


def undelivered(note):
    return due(note) - {(alert, subject) for alert, subject, _ in note["came"]}
