"""What is meant to differ from what a release showed. The changelog has each."""

import re

from headstart.sessions.answers import basis, covers

WITH_HEADLINES = "The certificate was not earned on windows with these headlines"
REWORDED = {
    WITH_HEADLINES: "Not checked on windows with these headlines, such as this one. "
    "Teach or calibrate it on history that is like it.",
    "No lesson covers this question with this model": basis.UNTAUGHT_HEADLINE,
    "No certificate covers this question": basis.UNTAUGHT,
    "No certificate covers the trend": basis.UNCERTIFIED_TREND,
    "The trend's certificate covers only": basis.NOT_GATED,
    "Free text is never certified": basis.FREE_TEXT,
    "Notes were put before the question": basis.RECALLED,
}
OF_THE_PROMPT = "answer", "top_token", "gap", "probabilities", "prompt_token_ids"


def as_today(seen):
    """Changes one tenant's recording in place. Its history stays as it was."""
    for session in seen["sessions"]:
        if "News: " in seen[f"{session} explained"]["prompt"]:
            _trend_from_bars_alone(seen, session)
    standing = [query["answer"] for session in seen["sessions"] for query in seen[f"{session} standing"]["standing"]]
    for answer in (each for each in (*standing, *seen.values()) if isinstance(each, dict)):
        for old, new in REWORDED.items():
            if (answer.get("reason") or "").startswith(old):
                answer["reason"] = new
        if answer.get("about") == "headline" and answer["basis"] == "certified":
            answer |= {"basis": "unverified", "reason": covers.UNCHECKED, "risk_bound": None}
    return seen


def _trend_from_bars_alone(seen, session):
    gate, trend, explained = seen[f"{session} info"]["gate"], seen[f"{session} trend"], seen[f"{session} explained"]
    explained["prompt"] = re.sub("News: .*\n", "", explained["prompt"])
    if (trend.get("reason") or "").startswith(WITH_HEADLINES):
        gate["risk_bound"] = gate["certificate"]["risk"]
        trend |= {"basis": "certified", "reason": None, "risk_bound": gate["risk_bound"]}
    for part in (gate, trend, explained):
        for field in OF_THE_PROMPT:
            part.pop(field, None)
