"""The minimal reader's part for JPEG tiles, written from docs/format.md and the JPEG standard alone."""

import re
import struct
from itertools import count, pairwise, product
from pathlib import Path

import numpy as np
import zstandard
from fastcrc.crc32 import iscsi as crc

PAGE = (Path(__file__).parents[1] / "docs/format.md").read_text("utf-8")
LARGEST = [32, 10, 6, 4, 3, 2, 2, 2] + [1] * 16
KINDS = [(step, value) for step, largest in enumerate(LARGEST, 1) for value in range(1, largest + 1)]
KINDS += [(0, value) for value in (64, 128, 192, 256, 512, 1024)]
KINDS += [(step, 0) for step in (1, 2, 3, 4, 6, 8, 12, 16, 24, 48, 96, 192, 384, 768, 4096)]
HALF = np.array([line.split() for line in re.findall(r"^ +(8192 .*)$", PAGE, re.MULTILINE)], int)
M = np.vstack([HALF, HALF[::-1] * [1, -1, 1, -1, 1, -1, 1, -1]])
ZIGZAG = sorted(product(range(8), repeat=2), key=lambda vu: (sum(vu), vu[0] if sum(vu) % 2 else vu[1]))


def canonical(entries):
    """Yields each symbol with its code as text, given (length, symbol) in order of length."""
    code = previous = 0
    for length, symbol in entries:
        code <<= length - previous
        yield symbol, f"{code:0{length}b}"
        code, previous = code + 1, length


def token_table(digits):
    tokens = [
        (int(digit, 16), (step, signed))
        for digit, (step, value) in zip(digits, KINDS, strict=True)
        for signed in ([value, -value] if value else [0])
        if digit != "0"
    ]
    return {code: token for token, code in canonical(sorted(tokens, key=lambda entry: entry[0]))}


TABLES = [token_table(line) for line in re.findall(r"^[0-9a]{98}$", PAGE, re.MULTILINE)]


def numbers(tile, length):
    ends = np.cumsum([6, *struct.unpack_from("<3H", tile)])
    parts = np.split(np.frombuffer(tile, "u1"), ends)[1:]
    streams = [map(str, np.unpackbits(part, bitorder="little")) for part in parts]
    found, position = np.zeros(length, int), -1
    for turn in count():
        if turn % 20 == 0:
            table = TABLES[sum(int(next(streams[0])) << bit for bit in range(3))]
        code = ""
        while code not in table:
            code += next(streams[turn % 4])
        step, value = table[code]
        position += step
        if position >= length:
            return found.astype("i2")
        found[position] += value


def parse(data, height, width, channels):
    """The remainder, the steps, (across, down), and for each component its coefficients by (row, column, v, u)."""
    corners = list(product(range(-(-width // 64)), range(-(-height // 64))))
    table = list(struct.iter_unpack("<II", data[-8 * (len(corners) + 2) :]))
    pieces = [data[start:end] for (start, _), (end, _) in pairwise(table)]
    if [crc(piece, before) for piece, (_, before) in zip(pieces, table)] != [after for _, after in table[1:]]:
        raise ValueError("bad tile")
    *steps, across, down = data[table[-1][0] :][: 64 * channels + 2]
    shapes = [(8, 8), *[(8 // down, 8 // across)] * (channels - 1)]
    runs = sorted(
        product(range(channels), range(8), range(8)),
        key=lambda run: (max(run[1:]).bit_length(), run[0] == 0, run[1] + run[2], run[1], run[0]),
    )
    sizes = [np.prod(shapes[component]) for component, _, _ in runs]
    planes = [np.zeros((rows * -(-height // 64), columns * -(-width // 64), 8, 8), "i2") for rows, columns in shapes]
    for (x, y), tile in zip(corners, pieces[1:]):
        for (component, v, u), run in zip(runs, np.split(numbers(tile, sum(sizes)), np.cumsum(sizes))):
            rows, columns = shapes[component]
            run = run.reshape(rows, columns)
            if v == u == 0:
                run = np.vstack([run[0].cumsum(), run[1:]]).cumsum(0)
            planes[component][y * rows : (y + 1) * rows, x * columns : (x + 1) * columns, v, u] = run
    return pieces[0], np.reshape(steps, (-1, 8, 8)), (across, down), planes


def samples(blocks, steps):
    halfway = ((M @ (blocks * steps).astype("i2") + 2**10).astype("i4") >> 11).clip(-(2**15), 2**15 - 1)
    found = ((halfway @ M.T + 2**17 + 2**25).astype("i4") >> 18).clip(0, 255)
    return found.swapaxes(1, 2).reshape(8 * len(blocks), -1)


def rows_doubled(plane):
    padded = np.vstack([plane[0], plane, plane[-1]])
    return np.stack([3 * plane + padded[:-2], 3 * plane + padded[2:]], 1).reshape(2 * len(plane), -1)


def enlarged(plane, across, down):
    if (across, down) == (2, 2):
        return (rows_doubled(rows_doubled(plane).T).T + [8, 7] * plane.shape[1]) >> 4
    if across == 2:
        return (rows_doubled(plane.T).T + [1, 2] * plane.shape[1]) >> 2
    return enlarged(plane.T, 2, 1).T if down == 2 else plane.repeat(across, 1)


def pixels(data, height, width, channels):
    """The image as its file stores it."""
    _, steps, (across, down), planes = parse(data, height, width, channels)
    y, *colours = map(samples, planes, steps)
    if not colours:
        return y[:height, :width, None].astype("u1")
    cut = [plane[: -(-height // down), : -(-width // across)] for plane in colours]
    b, r = (enlarged(plane, across, down)[:height, :width] - 128 for plane in cut)
    changes = (np.dstack([91881 * r, -22554 * b - 46802 * r, 116130 * b]) + 2**15) >> 16
    return (y[:height, :width, None] + changes).clip(0, 255).astype("u1")


def number(codes, zeros, value):
    size = abs(value).bit_length()
    return codes[16 * zeros + size] + (f"{value if value > 0 else value + 2**size - 1:0{size}b}" if size else "")


def band(values, codes, shift, refines):
    """A block's codes, whether it must then be ended, and the correction bits that are left over."""
    magnitudes = [abs(value) >> shift for value in values]
    is_new = [magnitude == 1 if refines else magnitude > 0 for magnitude in magnitudes]
    bits, held, zeros = "", "", 0
    for k, (value, magnitude) in enumerate(zip(values, magnitudes)):
        while magnitude and zeros > 15 and any(is_new[k:]):
            bits, held, zeros = bits + codes[0xF0] + held, "", zeros - 16
        if is_new[k]:
            bits, held, zeros = bits + number(codes, zeros, magnitude if value > 0 else -magnitude) + held, "", 0
        elif magnitude:
            held += str(magnitude & 1)
        else:
            zeros += 1
    return bits, not is_new[-1], held


def interval_bits(blocks, first, last, shift, refines):
    """`blocks` has each block's component, coefficients, and two tables."""
    bits, predictions, run, run_code, held = "", {}, 0, "", ""
    for component, block, dc, ac in blocks:
        values = [int(block[place]) for place in ZIGZAG]
        if first == 0:
            value = values[0] >> shift
            bits += str(value & 1) if refines else number(dc, 0, value - predictions.get(component, 0))
            predictions[component] = value
        if last:
            own, is_ended, left_over = band(values[max(first, 1) : last + 1], ac, shift, refines)
            if own:
                bits, run, run_code, held = bits + run_code + held + own, 0, "", ""
            if is_ended:
                run, held = run + 1, held + left_over
                # A table need not have a code for a run that grows longer still.
                run_code = ac.get(16 * (run.bit_length() - 1), "?") + f"{run:b}"[1:]
            if first == 0 or run == 32767 or len(held) > 937:
                bits, run, run_code, held = bits + run_code + held, 0, "", ""
    return bits + run_code + held


def scan(header, frame, tables, interval, planes):
    height, width = struct.unpack_from(">HH", frame, 1)
    members = [(frame[6::3].index(id), choice) for id, choice in struct.iter_unpack("BB", header[1:-3])]
    factors = [divmod(both, 16) for both in frame[7::3]]
    unit_width, unit_height = (8 * factor for factor in factors[0])
    if len(members) == 1:
        across, down = factors[members[0][0]]
        unit_width, unit_height, factors = unit_width // across, unit_height // down, [(1, 1)] * 3
    units = [
        [
            (
                c,
                planes[c][row * factors[c][1] + y, column * factors[c][0] + x],
                tables.get(choice >> 4),
                tables.get(16 + choice % 16),
            )
            for c, choice in members
            for y, x in product(range(factors[c][1]), range(factors[c][0]))
        ]
        for row, column in product(range(-(-height // unit_height)), range(-(-width // unit_width)))
    ]
    coded, interval, (first, last, precision) = b"", interval or len(units), header[-3:]
    for restart, start in enumerate(range(0, len(units), interval)):
        blocks = [block for unit in units[start : start + interval] for block in unit]
        bits, is_last = (
            interval_bits(blocks, first, last, precision % 16, precision >= 16),
            start + interval >= len(units),
        )
        bits += "" if is_last else "1" * (-len(bits) % 8)
        whole = bytes(int(bits[at : at + 8], 2) for at in range(0, len(bits) - 7, 8))
        coded += whole.replace(b"\xff", b"\xff\0") + (b"" if is_last else bytes([0xFF, 0xD0 + restart % 8]))
    return coded


def original(data, height, width, channels):
    stored, _, _, planes = parse(data, height, width, channels)
    rest, file, tables, interval, at, copied = zstandard.decompress(stored[12:]), b"", {}, 0, 2, 0
    frame, is_progressive = None, False
    while (match := re.compile(rb"\xff[^\0\1\xd0-\xd8\xff]").search(rest, at)) and (marker := match[0][1]) != 0xD9:
        at = match.end() + max(int.from_bytes(rest[match.end() :][:2]), 2)
        body = rest[match.end() + 2 : at]
        if marker in (0xC0, 0xC1, 0xC2) and not frame:
            frame, is_progressive = body, marker == 0xC2
        elif marker == 0xDD:
            interval = int.from_bytes(body)
        elif marker == 0xDA:
            header = body if is_progressive else body[:-3] + bytes([0, 63, 0])
            file, copied = file + rest[copied:at] + scan(header, frame, tables, interval, planes), at
        while marker == 0xC4 and body:
            lengths = [length for length in range(1, 17) for _ in range(body[length])]
            tables[body[0]], body = dict(canonical(zip(lengths, body[17:]))), body[17 + len(lengths) :]
    file += rest[copied:]
    if (len(file), crc(file), len(rest)) != struct.unpack_from("<III", stored):
        raise ValueError("bad file")
    return file
