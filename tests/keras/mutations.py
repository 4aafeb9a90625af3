"""Damages Keras models: their bytes, and their JSON."""

import copy

ODD_VALUES = (
    None,
    True,
    False,
    0,
    1,
    -1,
    2,
    3,
    7,
    0.5,
    2**31,
    2**63,
    1e300,
    float("nan"),
    "",
    "same",
    "x",
    [],
    [0],
    {},
)


def damaged_bytes(original, random):
    data = bytearray(original)
    if random.random() < 0.2:
        return bytes(data[: random.randrange(1, len(data))])
    for _ in range(random.randint(1, 8)):
        data[random.randrange(len(data))] = random.randrange(256)
    return bytes(data)


def damaged_json(original, random):
    document = copy.deepcopy(original)
    places = list(_places(document))
    container, key = random.choice(places)
    way = random.randrange(6)
    if way == 0:
        del container[key]
    elif way == 1:
        source, source_key = random.choice(places)
        container[key] = copy.deepcopy(source[source_key])
    else:
        container[key] = random.choice(ODD_VALUES)
    return document


def _places(item):
    for key in item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ():
        if not str(key).endswith("_initializer"):
            yield item, key
            yield from _places(item[key])
