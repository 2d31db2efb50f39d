"""Small random changes to bytes."""


def mutated(rng, data, fragments):
    """`fragments` are the byte strings that mean something to the reader."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 3, 6])):
        at, source = rng.randint(0, len(data)), rng.randint(0, len(data))
        fragment, length = rng.choice(fragments), rng.choice([1, 1, 2, 4, 17])
        match rng.randrange(8):
            case 0 if at < len(data):
                data[at] ^= 1 << rng.randrange(8)
            case 1:
                data[at : at + length] = rng.randbytes(length)
            case 2 | 3:
                data[at : at + len(fragment)] = fragment
            case 4:
                data[at:at] = fragment
            case 5:
                del data[at : at + length]
            case 6:
                data[at:at] = data[source : source + rng.randrange(40)]
            case 7:
                del data[at:]
    return bytes(data)
