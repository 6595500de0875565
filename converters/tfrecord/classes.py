"""Class tables, from a label map of the Object Detection API or from the records themselves."""

import re
from dataclasses import dataclass
from functools import partial

from shardrec import InputError, Label, UsageError
from shardrec.conversion import File, Source, located, tfrecord

from .features import first, numbers
from .rules import FieldRule, FieldRules
from .survey import LONGEST_NAME, OBJECT_LABEL, TEXT_OF_LABEL, classes_in

LabelMap = dict[int, list[str]]  # All the names of each id. The class table has the first.

_LARGEST_LABEL_MAP = 16 << 20


def find_label_map(rules: FieldRules, source: Source, path: str | None) -> LabelMap:
    """The label map that the user gave, or else one in the source that has the names of all the records' objects."""
    given = Source([path]).given() if path else source.given(".pbtxt")
    if path and not given:
        raise UsageError("--label-map takes a .pbtxt file.")
    maps = {file: _read_label_map(file) for file in given}
    if empty := next((file for file in maps if not maps[file]), None):
        raise InputError("this label map has no items.", file=empty)
    if not given and (seen := rules.survey.classes[OBJECT_LABEL]):
        texts = {text for _, text in seen if text}
        nearby = [file for file in source.files if file.suffix == ".pbtxt" and file.size < _LARGEST_LABEL_MAP]
        for file in nearby:
            if (found := _read_label_map(file)) and texts <= _ids_by_name(found).keys():
                maps[file] = found
            elif found:
                rules.messages.append(f"{file} lacks some of the records' class names, so it was not used.")
    if not maps:
        return {}
    (file, label_map), *others = maps.items()
    if any(other != label_map for _, other in others):
        cause = f"there are several label maps: {', '.join(map(str, maps))}."
        raise InputError(cause, hint="Choose one with --label-map.")
    rules.messages.append(f"Class names are from {file}.")
    return label_map


def _read_label_map(file: File) -> LabelMap:
    """Other .pbtxt files, such as graphs, give an empty map."""
    text = file.text()
    with located(file=file):
        return tfrecord.label_map(text) if re.search(r"(?m)^\s*item\b", text) else {}


def _ids_by_name(label_map: LabelMap) -> dict[str, int]:
    return {name: id for id, names in label_map.items() for name in names}


@dataclass(frozen=True)
class ClassReader:
    """Reads the labels in one feature of `TEXT_OF_LABEL`. As in the Object Detection API, a name outranks an id."""

    feature: str
    names: list[str]
    ids: list[int] | None
    labels: dict[tuple[int | None, str | None], int]  # The label of each known pair of id and name in the records.

    @classmethod
    def of(cls, rules: FieldRules, feature: str, label_map: LabelMap) -> "ClassReader":
        seen, text_feature = rules.survey.classes[feature], TEXT_OF_LABEL[feature]
        texts = sorted({text for _, text in seen if text})
        if not label_map and all(id is None for id, _ in seen):
            rules.used.add(text_feature)
            return cls(feature, texts, None, {(None, text): label for label, text in enumerate(texts)})

        label_map = label_map or _label_map_of_records(seen, feature)
        ids, id_of = sorted(label_map), _ids_by_name(label_map)
        by_name = any(text in id_of for text in texts)
        if by_name or not texts:
            rules.used.add(text_feature)
        else:
            rules.messages.append(f"No name in {text_feature} is in the label map, so classes go by their ids.")
        label_of, labels, overruled = {id: label for label, id in enumerate(ids)}, {}, 0
        for id, text in seen:
            meant = id
            if by_name and text and (id is None or text not in label_map.get(id, ())):
                meant = id_of.get(text)
                overruled += id is not None and meant is not None
            if meant is not None and meant in label_of:
                labels[id, text] = label_of[meant]
        if overruled:
            rules.messages.append(f"Some ids in {feature} disagree with their names. Classes go by the names.")
        return cls(feature, [label_map[id][0] for id in ids], ids, labels)

    def __call__(self, features: tfrecord.Features) -> list[int]:
        try:
            return [self.labels[pair] for pair in classes_in(features, self.feature)]
        except KeyError as error:
            id, text = error.args[0]
            raise InputError(f"class {text or id!r} is not in the label map.") from None


def _label_map_of_records(seen: set[tuple[int | None, str | None]], feature: str) -> LabelMap:
    """The names that the records give their ids. An id that has none is its own name."""
    names = {id: text for id, text in seen if text}
    if any(id is None or (text and text != names[id]) for id, text in seen):
        cause = f"{feature} and {TEXT_OF_LABEL[feature]} do not pair one name with each id."
        raise InputError(cause, hint="Give the names with --label-map.")
    return {id: [names.get(id) or str(id)] for id, _ in seen if id is not None}


def add_label(rules: FieldRules, label_map: LabelMap) -> None:
    """Add `label`, the class of the whole image, from the first feature that can be one."""
    survey, unused = rules.survey, rules.unused()
    for name in (name for name in TEXT_OF_LABEL if name != OBJECT_LABEL and name in unused):
        summary, seen = survey.features[name], survey.classes[name]
        is_class = summary.low >= 0 if summary.kind == "int64" else summary.is_text and 0 < summary.high <= LONGEST_NAME
        if not (seen and is_class and max(summary.counts) == 1) or "label" in rules.by_field:
            continue
        rows = survey.counts(name) > 0
        if label_map or any(text for _, text in seen):
            reader = ClassReader.of(rules, name, label_map)
            rules.add("label", FieldRule(Label(reader.names, ids=reader.ids), partial(first, reader), rows), name)
        else:  # Numbers without names stay what they are.
            rules.add("label", FieldRule(Label(), partial(first, partial(numbers, name)), rows), name)
