"""What both checkers need to read a history."""

# Once Redis is back, it takes at most a lease for the weaker promise to end.
DETECTION_SECONDS = 6


def notes_of(history, kind):
    return [entry for entry in history if entry.get("note") == kind]
