"""The tokens that a tile's coefficients are written in, and their Huffman codes. All of it is part of the format.

A token moves forward by its step, and adds its value to the coefficient there.
"""

import numpy as np

FINE, COARSE = 32, (64, 128, 192, 256, 512, 1024)  # A value above FINE is a sum of one fine and some coarse values.
SKIPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 48, 96, 192, 384, 768, 4096)
_LARGEST_VALUES = (FINE, 10, 6, 4, 3, 2, 2, 2, *[1] * 16)  # For each step from 1 on.
_KINDS = [
    *((step, value) for step, largest in enumerate(_LARGEST_VALUES, 1) for value in range(1, largest + 1)),
    *((0, value) for value in COARSE),
    *((step, 0) for step in SKIPS),
]
# A row is a table, and a hex digit is the length of a kind's code. Both signs have that length, and 0 means no code.
# The tables were fitted to photographs of all qualities. Table 2 has every token, so any round can be coded.
_TABLES = (
    "666666666666767677777776777677789aaaaaaaaaaaaaaaa00000000000000000000000000004677a06799aaaaaa00000",
    "5555555666666777778888888999999a78888889999aaaa9aaaaaaaa0a00000000000000000006a0000567788aa9a000a0",
    "7855477767889899a9a9aaaaaaaaaaaa99665889889a787aaa88aa8aaaa9aaaaaaaaaaaaaaaaa8aaaaa775545666678989",
    "344556677888999aaaaaaaaaaaaaaaaa567889aaaa789aaa9aaaaaaaaa000a0000000000000009a0000899aaa0aaa00000",
    "34567788899999aaaaaaaaaaaaaaaaa057789aaaaa689aaa789a79a797878999aaaa9aaaaaaaa8a0000888767776788a9a",
    "345678999aaaaaaa000000000000000045789aaa005689aa679a78a798a9aaaaaaaaaaa000000000000aa98a8aa9a00aa0",
    "3579aaa0000000000000000000000000479aa0000048aa0058aa59a696969778888999999aaaa00000000aa999a68a9a9a",
    "479aaaaa000000000000000000000000599aaa000069a00069a06aa6a6958677777767888888700000000aa88883456866",
)
LONGEST_CODE, TABLE_BITS = 10, 3

_TOKENS = [
    (kind, step, sign * value) for kind, (step, value) in enumerate(_KINDS) for sign in ((1, -1) if value else (1,))
]
STEPS = np.array([step for _, step, _ in _TOKENS], np.uint64)
VALUES = np.array([value for _, _, value in _TOKENS], np.int16)
LENGTHS = np.array([[int(table[kind], 16) for kind, _, _ in _TOKENS] for table in _TABLES], np.uint8)


def _codes() -> tuple[np.ndarray, np.ndarray]:
    """Each token's canonical code with its first bit lowest, and what each value of the next ten bits starts with."""
    codes, lookup = np.zeros(LENGTHS.shape, np.uint16), np.zeros((len(LENGTHS), 1 << LONGEST_CODE), np.uint16)
    for table, lengths in enumerate(LENGTHS.tolist()):
        used = 0  # The share of all codes that is given out, in units of the longest code.
        for length, token in sorted((length, token) for token, length in enumerate(lengths) if length):
            codes[table, token] = code = int(f"{used:0{LONGEST_CODE}b}"[::-1], 2)
            lookup[table, code :: 1 << length] = token << 8 | length
            used += 1 << LONGEST_CODE - length
    return codes, lookup


CODES, LOOKUP = _codes()
