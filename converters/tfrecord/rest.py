"""The features that no other rule uses, each as the plainest field that holds all its values."""

from functools import partial

from shardrec import Array, Bytes, Field, Json, Text
from shardrec.conversion import tfrecord

from .rules import FieldRule, FieldRules, Read, first, if_filled, if_present, numbers, plain, tensor
from .survey import LONGEST_NAME


def add_rest(rules: FieldRules) -> None:
    for name in rules.unused():
        rules.add(name, _rule(rules, name), name)


def _rule(rules: FieldRules, name: str) -> FieldRule:
    summary, counts = rules.survey.features[name], rules.survey.counts(name)
    numeric, most = summary.kind in ("int64", "float32"), int(counts.max())
    read: Read = partial(numbers, name) if numeric else partial(plain, name, summary.is_text)
    field: Field
    if most != 1 or not summary.kind:
        length = most if len(set(summary.counts)) == 1 else None
        field = Array(summary.kind, (length,)) if numeric else Json()
        return FieldRule(field, partial(if_present, name, read), counts >= 0)
    if numeric:
        field = Array(summary.kind, ())
    elif summary.is_text:
        field = Text()
    elif array := _tensor_field(rules, name):
        return FieldRule(array, partial(if_filled, name, partial(tensor, name)), rules.survey.filled(name))
    else:
        field = Bytes()
        if summary.high > LONGEST_NAME:
            rules.messages.append(f"{name!r} is kept as bytes. If it holds pixels, give --shape {name}=HEIGHT,WIDTH.")
    return FieldRule(field, partial(first, read), counts > 0)


def _tensor_field(rules: FieldRules, name: str) -> Array | None:
    """The field for a feature whose first and last values are serialised tensors of one type and rank."""
    arrays = [tfrecord.tensor(record.features()[name][0]) for record in rules.survey.spread(name, 4)]
    forms = {None if array is None else (array.dtype.name, array.ndim) for array in arrays}
    if len(forms) != 1 or not (form := forms.pop()):
        return None
    dtype, rank = form
    return Array(dtype, (None,) * rank)
