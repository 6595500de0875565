"""A dataset that is changed at random, beside plain dicts that get the same changes."""

import numpy as np
from builders import assert_same

import shardrec

FIELDS = {
    "text": shardrec.Text(),
    "label": shardrec.Label(),
    "tags": shardrec.Labels(of=None, optional=True),
    "note": shardrec.Text(optional=True),
    "score": shardrec.Array("float32", optional=True),
}


class Model:
    """`samples` is what the dataset in `path` should hold, by key."""

    def __init__(self, path, seed):
        self.path, self.rng, self.written = path, np.random.default_rng(seed), 0
        self.names, self.samples = ["text", "label", "tags"], {}
        self.append()

    def change(self):
        self.rng.choice([self.append, self.update, self.update, self.add])()

    def append(self):
        with self._writer(self.names, "append") as writer:
            for _ in range(self.rng.integers(2, 5)):
                key, self.written = f"k{self.written}", self.written + 1
                self.samples[key] = self._values(self.names)
                writer.write(self.samples[key], key=key)

    def add(self):
        if added := self._some([name for name in FIELDS if name not in self.names]):
            self.names += added
            with self._writer(added, "add") as writer:
                for sample in self.samples.values():
                    sample |= self._values(added)
                writer.write_many({name: sample[name] for name in added} for sample in self.samples.values())

    def update(self):
        dropped = self._some(self.names, 0.2)[: len(self.names) - 1]
        self.names = [name for name in self.names if name not in dropped]
        added = self._some([name for name in FIELDS if name not in self.names])
        self.names += added
        with self._writer(added, "update", remove_fields=dropped) as writer:
            for key, sample in reversed(self.samples.items()):
                for name in dropped:
                    del sample[name]
                required = self._values([name for name in added if not FIELDS[name].optional])
                sample |= dict.fromkeys(added) | required
                if required:
                    writer.write(required, key=key)
            for key in self.rng.choice(list(self.samples), 5).tolist():
                self.samples[key] |= (values := self._values(self._some(self.names)))
                writer.write(values, key=key)
            for key in self._some(list(self.samples)[1:], 0.15):
                del self.samples[key]
                writer.remove(key)

    def check(self, location, without=()):
        ds, keys = shardrec.open(location), [key for key in self.samples if key not in without]
        assert (ds.keys(), list(ds.schema)) == (keys, self.names)
        for key, sample in zip(keys, ds):
            assert_same(sample, {"key": key, **self.samples[key]})
            assert_same(ds[key], sample)
        if "label" in self.names:
            batch = next(iter(shardrec.Loader(ds.select("label"), len(keys))))
            assert batch["label"].tolist() == [self.samples[key]["label"] for key in keys]

    def _writer(self, names, mode, **options):
        schema = {name: FIELDS[name] for name in names}
        return shardrec.Writer(self.path, schema, mode=mode, shard_bytes=20, threads=1, **options)

    def _some(self, choices, share=0.5):
        return [choice for choice in choices if self.rng.random() < share]

    def _values(self, names):
        number = int(self.rng.integers(10 ** self.rng.integers(1, 12)))
        values = {
            "text": f"text {number}",
            "label": number,
            "tags": [number] * (number % 3),
            "note": "n" * (number % 4),
        }
        values["score"] = np.float32(number % 64 / 4)
        return {name: None if FIELDS[name].optional and number % 5 == 0 else values[name] for name in names}
