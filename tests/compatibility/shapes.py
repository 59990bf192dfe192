"""Flattens JSON schemas and JSON values into items, such as `… reply gate threshold`, each with a few facts.

An item's name is its parent's and one more word. No class's name appears in it, since those are private.
"""

from tests.compatibility.comparison import LOWER_LIMITS, UPPER_LIMITS

# Pydantic gives some limits under its own names.
LIMITS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
LIMITS |= {name: name for name in LOWER_LIMITS + UPPER_LIMITS}


def of_schema(name, schema, root, *, sent, required=False):
    """`sent` says whether users send this or get it. `root` is the document that references point into."""
    variants = list(_variants(schema, root))
    facts = {"takes" if sent else "gives": sorted({each.get("type", "any") for each in variants})}
    if values := [value for each in variants for value in _values(each)]:
        facts["values"] = values
    if required:
        facts["required" if sent else "always"] = True
    if sent:
        facts |= {fact: each[key] for each in variants for key, fact in LIMITS.items() if key in each}
        if not isinstance(schema.get("default"), dict | None):
            facts["default"] = schema["default"]
    items = {name: facts}
    objects = [each for each in variants if "properties" in each]
    for each in objects:
        parent = f"{name} <{_tag(each)}>" if len(objects) > 1 else name
        items.setdefault(parent, {})
        for field, inner in each["properties"].items():
            items |= of_schema(f"{parent} {field}", inner, root, sent=sent, required=field in each.get("required", ()))
    for each in variants:
        for keyword, word in {"items": "[]", "additionalProperties": "*", "propertyNames": "(keys)"}.items():
            if isinstance(each.get(keyword), dict):
                items |= of_schema(f"{name} {word}", each[keyword], root, sent=sent)
        for inner in each.get("patternProperties", {}).values():
            items |= of_schema(f"{name} *", inner, root, sent=sent)
    return items


def of_value(name, value):
    """This is for what has no published schema."""
    items = {name: {"gives": [type(value).__name__]}}
    if isinstance(value, dict):
        for field, inner in value.items():
            items |= of_value(f"{name} {field}", inner)
    elif isinstance(value, list) and value:
        items |= of_value(f"{name} []", value[0])
    return items


def _variants(schema, root):
    if "$ref" in schema:
        target = root
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        yield from _variants(target, root)
    elif options := schema.get("anyOf") or schema.get("oneOf"):
        for option in options:
            yield from _variants(option, root)
    else:
        yield schema


def _values(schema):
    return [schema["const"]] if "const" in schema else schema.get("enum", [])


def _tag(schema):
    """Tells one object of a union from the others: an event by its kind, and a record by the fields that it needs."""
    constants = [str(each["const"]) for each in schema["properties"].values() if "const" in each]
    return ",".join(constants or sorted(schema.get("required", ())))
