"""Quantities as people read them."""


def human_bytes(size: float) -> str:
    for unit in "bytes", "kB", "MB", "GB":
        if size < 999.95:
            return f"{size:,.0f} bytes" if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def counted(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("s", "x")) else "s")
    return f"{number:,} {noun if number == 1 else plural}"
