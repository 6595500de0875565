"""From rows of Y, Cb and Cr to rows of RGB, with libjpeg's interpolation and rounding.

Pixels at even and at odd places are kept in vectors of their own, since each two of them may share a sample of colour.
"""

from shardrec.pixels.codecs.jpeg_tiles.layout import SAMPLINGS
from shardrec.pixels.vectors import Memory, Vector, traced

RUN = 32  # The pixels that are converted together.


@traced
def to_rgb(
    across: Vector, down: Vector, reach: Vector, planes: Memory, luma: Vector, near: Vector, far: Vector, gap: Vector,
    lower: Vector, out: Memory, runs: Vector,
) -> None:  # fmt: skip
    """Write `runs` runs of pixels to `out`. `across` x `down` pixels share a sample of colour; `across` is 0 for grey.

    `luma`, `near` and `far` are places in `planes`: of the first pixel's Y, of its Cb, and of the Cb in the next
    nearest row. Cr lies `gap` after Cb. `lower` is 1 for the lower of two rows that share samples, and else 0.
    A sample is blended with those `reach` to its left and right.
    """
    with across.equal_to(0), runs.loop(runs) as run:
        out.store(run * (3 * RUN), planes.load(luma + run * RUN, RUN)[[lane // 3 for lane in range(3 * RUN)]])
    for columns, rows in sorted({sampling[1:] for sampling in SAMPLINGS}):
        with across.equal_to(columns), down.equal_to(rows), runs.loop(runs) as run:
            x = run * (RUN // columns)
            cb, cr = (_upsampled(columns, rows, reach, planes, at + near, at + far, lower) for at in (x, x + gap))
            even, odd = map(_rgb, _even_and_odd(planes.load(luma + run * RUN, RUN)), cb, cr)
            red, green, blue = (left.byte_pairs(right).view(8) for left, right in zip(even, odd))
            lanes = [lane // 3 + lane % 3 * RUN for lane in range(3 * RUN)]
            out.store(run * (3 * RUN), red.joined(green).mixed(blue.joined(blue), lanes))


def _even_and_odd(samples: Vector) -> list[Vector]:
    return [samples.view(16) & 255, samples.view(16) >> 8 & 255]


def _upsampled(
    across: int, down: int, reach: Vector, planes: Memory, near: Vector, far: Vector, lower: Vector
) -> list[Vector]:
    """Cb or Cr less 128, for the even and for the odd pixels of a run."""

    def samples(start: Vector) -> Vector:
        return planes.load(start, RUN // across).cast(16, signed=False)

    if across == 4:
        return [samples(near)[[lane // 2 for lane in range(RUN // 2)]] - 128] * 2
    if across == 2:
        left, middle, right = (
            samples(near + i) * 3 + samples(far + i) if down == 2 else samples(near + i) for i in (reach * -1, 0, reach)
        )
        left_bias, right_bias, shift = (8, 7, 4) if down == 2 else (1, 2, 2)
        middle = middle * 3 + (left_bias - (128 << shift))
        return [(middle + left) >> shift, (middle + right + (right_bias - left_bias)) >> shift]
    own, other = _even_and_odd(planes.load(near, RUN)), _even_and_odd(planes.load(far, RUN))
    return [(a * 3 + b + lower + (1 - 4 * 128)) >> 2 if down == 2 else a - 128 for a, b in zip(own, other)]


def _rgb(y: Vector, cb: Vector, cr: Vector) -> tuple[Vector, Vector, Vector]:
    green = ((cb.zipped(cr).dot((-11277, -23401)) + (1 << 14)) >> 15).packed()
    return y + _scaled(cr, 22970), y + green, y + _scaled(cb, 29033)


def _scaled(chroma: Vector, factor: int) -> Vector:
    """`chroma * factor / 2**14`, rounded. For both factors this equals libjpeg's 32-bit product, for every byte."""
    doubled = (((chroma << 3).cast(32) * factor) >> 16).cast(16)
    return (doubled + 1) >> 1
