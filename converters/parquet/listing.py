"""The steps from a source's Parquet files to its splits."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import Any

from shardrec import InputError, StorageError, Text, UsageError
from shardrec.conversion import File, Item, Listing, Source, Split, located

from ..common.naming import fields_in_use, free_name
from ..common.records import missing_shards
from ..common.reporting import some
from ..common.splits import joined_train
from . import Options, layout
from .card import Card, read_id2label
from .columns import Column, columns_of
from .fields import Target, boxes_among, object_targets, other_targets
from .pictures import Examples, is_picture, may_be_picture, picture_targets
from .reading import Chunk, Table
from .rows import Found, RowReader, picture_in
from .survey import Facts, Survey, Surveyor

_HASH = re.compile(r"-[0-9a-f]{16}(?=\.parquet$)")  # `push_to_hub` used to end a file's name with one.
_MOST_EXAMPLES, _EXAMPLE_BYTES = 64, 8 << 20


class ParquetSource:
    def __init__(self, source: Source, options: Options) -> None:
        self._source, self._options = source, options
        # A file that is given does not bring its folder, which a plain HTTP server could not list.
        self._files = {file for root in source.roots for file in ([root.given] if root.given else root.files)}
        self._messages: list[str] = []
        self._broken: dict[File, InputError] = {}

    def listing(self) -> Listing:
        with located(file=self._source.label):
            card = Card(readme) if (readme := self._outermost("README.md")) else None
            config, splits = self._choose_files(card)
            tables = self._for_each(Table.open, dict.fromkeys(file for files in splits.values() for file in files))
            columns = self._wanted(columns_of(list(tables.values()), card.declared(config) if card else {}))

            candidates = [column for column in columns if may_be_picture(column, self._options)]
            file_names = [column.file_names for column in candidates if column.file_names]
            surveyor = Surveyor(columns + file_names, candidates, boxes_among(columns, self._options.box_format))
            self._surveys = self._for_each(lambda file: surveyor.survey(tables[file]), tables)
            self._chunks = {file: _chunks(tables[file], columns) for file in self._surveys}
            targets, fractions = self._targets(columns, surveyor)
        listed = {name: self._split(name, files, targets, fractions) for name, files in splits.items()}
        self._messages += joined_train({name: [f"{file.name}/" for file in files] for name, files in splits.items()})
        return Listing(listed, self._messages, exif="apply")

    def _outermost(self, base: str) -> File | None:
        files = [file for file in self._files if file.base == base]
        return min(files, key=lambda file: (file.name.count("/"), file.name), default=None)

    def _choose_files(self, card: Card | None) -> tuple[str, layout.Splits]:
        files = sorted((file for file in self._files if file.suffix == ".parquet"), key=lambda file: file.name)
        if not files:
            raise InputError("there are no Parquet files here.")
        if files == sorted(self._source.given(".parquet"), key=lambda file: file.name):
            return self._options.config or "default", layout.by_split(files)
        return layout.choose(files, card, self._options.config, self._messages)

    def _for_each(self, read: Callable[[File], Any], files: Iterable[File]) -> dict[File, Any]:
        """What `read` gives for each file that is not broken. It is an error if all are."""

        def attempt(file: File) -> Any:
            try:
                return read(file)
            except InputError as error:
                self._broken[file] = error.with_traceback(None)

        files = list(files)
        with ThreadPoolExecutor(self._source.parallel_reads) as pool:  # A remote source has to wait for each read.
            results = {file: result for file, result in zip(files, pool.map(attempt, files)) if result}
        if not results:
            raise self._broken[files[0]]
        return results

    def _wanted(self, columns: list[Column]) -> list[Column]:
        names = [column.name for column in columns]
        self._options.check_names(names)
        for skipped in self._options.skip_column:
            if not any(f"{name}.".startswith(f"{skipped}.") for name in names):
                raise UsageError(f"there is no column {skipped!r}. There are: {', '.join(names)}.")
            columns = [column for column in columns if not f"{column.name}.".startswith(f"{skipped}.")]
        return columns

    def _targets(self, columns: list[Column], surveyor: Surveyor) -> tuple[dict[str, Target], bool]:
        """What each field is made from, and whether the boxes are in fractions of the image."""
        facts, options = _joined(self._surveys.values()), self._options
        examples: Examples = {column: self._examples(column) for column in surveyor.pictures}
        examples = {column: found for column, found in examples.items() if is_picture(column, found, options)}
        if not examples:
            cause = f"none of the columns has an image in each row: {some((each.name for each in columns), 20)}."
            raise InputError(cause, hint="If one holds the paths of images, name it with --image.")
        mask_names = read_id2label(file) if (file := self._outermost("id2label.json")) else None
        targets = picture_targets(examples, options, mask_names, self._messages)
        fractions = False
        if surveyor.boxes and options.box_format:
            beside = list(filter(surveyor.may_be_of_objects, columns))
            objects, fractions = object_targets(surveyor.boxes, beside, facts, options.box_format, self._messages)
            targets += objects
        done = {target.column for target in targets}
        targets += other_targets([column for column in columns if column not in done], facts, self._messages)
        file_names = targets[0].column.file_names
        rows = sum(chunk.rows for chunks in self._chunks.values() for chunk in chunks)
        if file_names and facts[file_names].missing < rows and "file_name" not in [each.name for each in columns]:
            targets.append(Target(file_names, "file_name", Text()))
        return self._named(targets), fractions

    def _named(self, targets: list[Target]) -> dict[str, Target]:
        """The fields that a role names get their names first."""
        names: dict[Column, str] = {}
        for target in sorted(targets, key=lambda target: target.wanted is None):
            names[target.column] = free_name(target.wanted or target.column.name, names.values())
        if renamed := [f"{column.name} as {name}" for column, name in names.items() if name != column.name]:
            self._messages.append(f"Columns stored under other names: {some(renamed, 20)}.")
        return {names[target.column]: target for target in targets}

    def _examples(self, column: Column) -> list[bytes | File]:
        """The first few of a column's pictures. Their rows are kept for the conversion, and so are not read twice."""
        examples: list[bytes | File] = []
        size = 0
        for file, chunks in self._chunks.items():
            if chunks and self._surveys[file].facts[column].missing < chunks[0].table.footer.num_rows:
                for row in range(min(chunks[0].rows, _MOST_EXAMPLES)):
                    with suppress(InputError):  # The conversion reports it.
                        if picture := picture_in(chunks[0].peek(row), column, self._found(file, row)):
                            examples.append(picture)
                            size += picture.size if isinstance(picture, File) else len(picture)
                    if size > _EXAMPLE_BYTES:
                        break
            if examples:
                break
        return examples

    def _found(self, file: File, row: int) -> Found | None:
        paths = self._surveys[file].paths.get(row)
        if not paths or not self._can_be_listed:
            return None
        found: dict[Column, File | InputError] = {}
        for column, path in paths.items():
            try:
                if picture := self._source.find(path, file.folder):
                    found[column] = picture
            except InputError as error:
                found[column] = error.with_traceback(None)  # It counts only if the row turns out to have no bytes.
        return found

    @cached_property
    def _can_be_listed(self) -> bool:
        try:
            return bool(self._source.files)
        except StorageError:
            return False

    def _split(self, name: str, files: list[File], targets: Mapping[str, Target], fractions: bool) -> Split:
        sound = [file for file in files if file not in self._broken]
        facts = _joined(self._surveys[file] for file in sound)
        rows = sum(chunk.rows for file in sound for chunk in self._chunks[file])
        counts = {field: rows - facts[target.column].missing for field, target in targets.items()}
        for field, target in targets.items():
            if target.field.of:  # What belongs to objects is there only where they are.
                counts[field] = min(counts[field], counts[target.field.of])
        split = Split(fields_in_use({field: target.field for field, target in targets.items()}, counts, rows))
        targets = {field: targets[field] for field in split.schema}
        if absent := [field for field in counts if not counts[field] and field != "file_name" and rows]:
            self._messages.append(f"{name} has no values of {some(absent)}.")
        for file in sound:
            self._add_items(split, name, file, targets, fractions and "boxes" in targets)
        split.items += [Item(file.inner, file=file, error=self._broken[file]) for file in files if file not in sound]
        split.items += missing_shards(_HASH.sub("", file.name) for file in files).values()
        return split

    def _add_items(self, split: Split, name: str, file: File, targets: Mapping[str, Target], fractions: bool) -> None:
        rows = ((chunk, row) for chunk in self._chunks[file] for row in range(chunk.rows))
        for number, (chunk, row) in enumerate(rows):
            reader = RowReader(targets, chunk, row, found := self._found(file, number))
            item = Item(f"{name}-{len(split.items)}", load=reader.load, file=file, size=chunk.size // chunk.rows)
            item.size += sum(each.size for each in (found or {}).values() if isinstance(each, File))
            item.declared = self._surveys[file].sizes.get(number)
            if fractions:
                item.load, item.annotate = reader.load_fractions, reader.annotate
            split.items.append(item)


def _chunks(table: Table, columns: list[Column]) -> list[Chunk]:
    return table.chunks({leaf for column in columns for leaf in table.leaves(column.path)})


def _joined(surveys: Iterable[Survey]) -> Mapping[Column, Facts]:
    joined: dict[Column, Facts] = defaultdict(Facts)
    for survey in surveys:
        for column, facts in survey.facts.items():
            joined[column].update(facts)
    return joined
