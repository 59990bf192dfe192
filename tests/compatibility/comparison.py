"""Says what would break a program that was written against a release. Additions break nothing."""

import pytest

LOWER_LIMITS = "minimum", "exclusiveMinimum", "minLength", "minItems"
UPPER_LIMITS = "maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"


def breaks(released, today):
    """Compares two sections of the public surface, each of which maps its items' names to their facts."""
    found = [f"{name} is gone" for name in released if name not in today]
    for name, facts in today.items():
        if name in released:
            before = released[name]
            changed = [fact for fact in before | facts if not _compatible(fact, before, facts)]
            found += [f"{name}: {fact} was {before.get(fact)}, and is {facts.get(fact)}" for fact in changed]
        elif facts.get("required") and name.rpartition(" ")[0] in released:
            found.append(f"{name} is new and required")
    return found


def _compatible(fact, released, today):
    before, now = released.get(fact), today.get(fact)
    if fact in LOWER_LIMITS:
        return now is None or (before is not None and now <= before)
    if fact in UPPER_LIMITS:
        return now is None or (before is not None and now >= before)
    match fact:
        case "required":
            return before or not now
        case "default":
            return now == before or "required" in released
        case "gives":
            return set(now) <= set(before)
        case "takes" | "values":
            return all(each in (now or ()) for each in before or ())
    return before is None or now == before


def as_recorded(value, recorded):
    """Drops the fields that were added since, and forgives the rounding of another CPU, so that `==` can judge."""
    if isinstance(value, dict) and isinstance(recorded, dict) and recorded:
        return {field: as_recorded(value[field], inner) for field, inner in recorded.items() if field in value}
    if isinstance(value, list) and isinstance(recorded, list) and len(value) == len(recorded):
        return list(map(as_recorded, value, recorded))
    return recorded if isinstance(recorded, float) and value == pytest.approx(recorded, abs=1e-3) else value
