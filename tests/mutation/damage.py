"""Ways to damage a file of any kind."""

import copy

ODD_JSON = (
    *(None, True, False, 0, 1, -1, 2, 3, 7, 0.5, 2**31, 2**63, 10**400, 1e300, float("nan")),
    *("", "same", "x", "int8", "object", "é\ud800", [], [0], [[]], {}),
)


def damaged_bytes(original, random):
    """Cut short, or with a few bytes changed, lost or added. Headers get more than their share."""
    data = bytearray(original)
    if random.random() < 0.15:
        return bytes(data[: random.randrange(len(data))])
    for _ in range(random.randint(1, 4)):
        at = int(len(data) * random.random() ** random.choice([1, 3]))
        byte = random.choice([0, 1, 127, 128, 255, *random.randbytes(3)])
        data[at : at + random.choice([*[1] * 8, 0, 20])] = [byte]
    return bytes(data)


def damaged_json(original, random):
    """One value removed, replaced by an odd one, or replaced by another of the document."""
    document = copy.deepcopy(original)
    places = list(_places(document))
    container, key = random.choice(places)
    match random.randrange(6):
        case 0:
            del container[key]
        case 1:
            source, source_key = random.choice(places)
            container[key] = copy.deepcopy(source[source_key])
        case _:
            container[key] = random.choice(ODD_JSON)
    return document


def _places(item):
    for key in item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ():
        if not str(key).endswith("_initializer"):
            yield item, key
            yield from _places(item[key])
