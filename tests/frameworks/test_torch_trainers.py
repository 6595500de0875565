"""PyTorch, Lightning, Accelerate and the Hugging Face Trainer, on real processes."""

import itertools
import pickle

import numpy as np
import pytest
import torch
from builders import written
from torch.utils.data import DataLoader
from torch_ranks import on_ranks

import shardrec as sr
import shardrec.torch
from shardrec.transforms import RandomCrop

# In batches of 4 on two ranks, one sample is left over: the steps have 4 + 4, 4 + 4, 3 + 2 and 2 + 2 samples.
SIZE, STEPS, EPOCHS = 25, 4, 3
RIGHT_WAY = "shardrec.torch.loader.* itself"


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    samples = ({"image": np.full((8, 8, 3), i, np.uint8), "label": i} for i in range(SIZE))
    return written(tmp_path_factory.mktemp("ds"), {"image": sr.Image(3), "label": sr.Label()}, samples)


def training(ds, make=sr.torch.loader, **options):
    return make(ds, 4, shuffle=True, transform=RandomCrop(4, 4), **options)


def trace(batch):
    """Each sample's label, and where it was cropped."""
    return torch.column_stack([torch.as_tensor(batch["label"]), torch.as_tensor(batch["source_mapping"])]).tolist()


class Perfect(torch.nn.Module):
    """It reads each label from the pixels, whatever its weight becomes."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, image):
        return torch.nn.functional.one_hot(image[:, 0, 0, 0].long(), SIZE) * self.weight.exp()

    def loss(self, batch):
        return torch.nn.functional.cross_entropy(self(batch["image"]), batch["label"])


def expected_steps(ds, rank, world_size=2):
    loader = training(ds, sr.Loader, rank=rank, world_size=world_size)
    return [trace(batch) for _ in range(EPOCHS) for batch in loader]


def assert_whole_epochs(ranks, topic="step"):
    assert [len(notes[topic]) for notes in ranks] == [STEPS * EPOCHS] * 2
    orders = set()
    for first in range(0, STEPS * EPOCHS, STEPS):
        order = [row[0] for notes in ranks for step in notes[topic][first : first + STEPS] for row in step]
        assert sorted(order) == list(range(SIZE))
        orders.add(tuple(order))
    assert len(orders) == EPOCHS


def note_score(rank, predicted, labels):
    rank.note("score", [float(np.mean(np.equal(predicted, labels))), list(labels)])


def with_pytorch(rank, ds, folder, last_step):
    rank.join()
    loader, model, checkpoint = training(ds), Perfect(), folder / "loader.pt"
    parallel, done = torch.nn.parallel.DistributedDataParallel(model), itertools.count(1)
    if checkpoint.exists():
        loader.load_state_dict(torch.load(checkpoint))
    if rank.number == 0:
        next(iter(loader))
    while loader.epoch < EPOCHS:
        for batch in loader:
            torch.nn.functional.cross_entropy(parallel(batch["image"]), batch["label"]).backward()
            rank.note("step", trace(batch))
            if next(done) == last_step:
                if rank.number == 0:
                    torch.save(loader.state_dict(), checkpoint)
                rank.die()
    for options in {"batch_size": 4}, {"batch_size": 1}, {"batch_size": 4, "tail": "pad"}:
        results = [
            sr.torch.gather(batch, model(batch["image"]).argmax(1), batch["label"].tolist())
            for batch in sr.torch.loader(ds, **options)
        ]
        predicted, labels = zip(*results)
        note_score(rank, torch.cat(predicted).tolist(), list(itertools.chain(*labels)))


def lightning_parts(rank, last_step=None, **options):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.results = Perfect(), []

        def training_step(self, batch):
            if last_step is not None and self.global_step == last_step:
                rank.die()
            rank.note("step", trace(batch))
            return self.model.loss(batch)

        def validation_step(self, batch):
            predicted = self.model(batch["image"]).argmax(1)
            correct = sr.torch.gather(batch, predicted == batch["label"])
            self.log("accuracy", correct.float().mean(), batch_size=len(correct))
            self.results += zip(*sr.torch.gather(batch, predicted.tolist(), batch["label"].tolist()))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    devices = {"devices": rank.world_size, "strategy": "ddp" if rank.world_size > 1 else "auto", "accelerator": "cpu"}
    options = {"max_epochs": EPOCHS, "enable_checkpointing": "callbacks" in options} | options
    return lightning.Trainer(**quiet, **devices, **options), Model()


def with_lightning(rank, ds, folder, last_step, wrapped=lambda loader: loader):
    from lightning.pytorch.callbacks import ModelCheckpoint

    train, val = wrapped(training(ds)), sr.torch.loader(ds, 4)  # Lightning starts the process group only after this.
    rank.join()
    checkpoint = next(folder.glob("*.ckpt"), None)
    trainer, model = lightning_parts(rank, last_step, callbacks=ModelCheckpoint(folder, every_n_train_steps=1))
    trainer.fit(model, train, val, ckpt_path=checkpoint)
    model.results.clear()
    assert trainer.validate(model, val, verbose=False) == [{"accuracy": 1.0}]
    note_score(rank, *zip(*model.results))


def with_lightning_and_a_stock_dataloader(rank, ds, folder, last_step):
    with_lightning(rank, ds, folder, last_step, lambda loader: stock(loader, num_workers=1))


def with_accelerate(rank, ds, folder, last_step):
    from accelerate import Accelerator

    loader, model, done = training(ds), Perfect(), itertools.count(1)
    rank.join()
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
    model, loader = accelerator.prepare(model, loader)
    if any(folder.iterdir()):
        accelerator.load_state(folder)
    while loader.epoch < EPOCHS:
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"]))
            rank.note("step", trace(batch))
            if next(done) == last_step:
                accelerator.save_state(folder)
                rank.die()
        assert accelerator.sync_gradients  # The fourth step ends the epoch, and so the accumulation.
    for size, tail in itertools.product([1, 4, 5, 7, 20], ["short", "pad"]):
        val, results, valid = accelerator.prepare(sr.torch.loader(ds, size, tail=tail)), [], []
        for batch in val:
            results.append(accelerator.gather_for_metrics((model(batch["image"]).argmax(1), batch["label"])))
            valid += sr.torch.gather(batch, batch["label"]).tolist()
        note_score(rank, *(torch.cat(parts).tolist() for parts in zip(*results)))
        assert valid == list(range(SIZE))


def hugging_face_trainer(rank, ds, folder, last_step=None, **options):
    import transformers

    class Model(Perfect):
        def forward(self, pixel_values, labels, traced):
            if self.training:
                if trainer.state.global_step == last_step:
                    rank.die()
                rank.note("step", traced)
            logits = super().forward(pixel_values)
            return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}

    def arguments(batch):
        return {"pixel_values": batch["image"], "labels": batch["label"], "traced": trace(batch)}

    def score(prediction):
        note_score(rank, prediction.predictions.argmax(1), prediction.label_ids.tolist())
        return {}

    quiet = {"report_to": "none", "disable_tqdm": True, "use_cpu": True, "per_device_eval_batch_size": 4}
    args = transformers.TrainingArguments(str(folder), num_train_epochs=EPOCHS, save_steps=1, **quiet, **options)
    train, val = training(ds, map_batch=arguments), sr.torch.loader(ds, 4, map_batch=arguments)
    trainer = transformers.Trainer(Model(), args, train_dataset=train, eval_dataset=val, compute_metrics=score)
    trainer.get_train_dataloader = lambda: train
    trainer.get_eval_dataloader = lambda loader=None: loader or val
    return trainer


def with_hugging_face(rank, ds, folder, last_step):
    resume = any(folder.iterdir())
    rank.join()
    hugging_face_trainer(rank, ds, folder, last_step, eval_strategy="epoch").train(resume_from_checkpoint=resume)


@pytest.mark.parametrize(
    "job", [with_pytorch, with_lightning, with_lightning_and_a_stock_dataloader, with_accelerate, with_hugging_face]
)
def test_a_killed_job_resumes_exactly_and_a_perfect_model_scores_one(ds, tmp_path, job):
    # The job dies between the two steps that share the tail of its second epoch.
    before, after = on_ranks(job, ds, tmp_path, 7, killed=True), on_ranks(job, ds, tmp_path, None)
    ranks = [{"step": first["step"] + second["step"]} for first, second in zip(before, after)]
    assert_whole_epochs(ranks)
    for rank in range(2):
        assert len(before[rank]["step"]) == 7
        assert ranks[rank]["step"] == expected_steps(ds, rank)
        assert after[rank]["score"] == [[1.0, list(range(SIZE))]] * len(after[rank]["score"])


def resume_lightning_from_each_checkpoint(rank, ds, folder, workers):
    from lightning.pytorch.callbacks import ModelCheckpoint

    def data():
        return training(ds) if workers is None else stock(training(ds), num_workers=workers)

    def fit(checkpoint=None, **options):
        done = len(rank.notes().get("step", []))
        trainer, model = lightning_parts(rank, **options)
        if options.get("reload_dataloaders_every_n_epochs"):
            model.train_dataloader = data
            trainer.fit(model, ckpt_path=checkpoint)
        else:
            trainer.fit(model, data(), sr.torch.loader(ds, 9), ckpt_path=checkpoint)
        return rank.notes()["step"][done:]

    whole = expected_steps(ds, 0, world_size=1)
    for number, (saving, options) in enumerate(
        [
            ({}, {}),
            ({}, {"reload_dataloaders_every_n_epochs": 1}),
            ({}, {"val_check_interval": 3}),
            ({"every_n_train_steps": 1}, {}),
            ({"every_n_train_steps": 7}, {"max_epochs": None, "max_steps": len(whole)}),
        ]
    ):
        saver = ModelCheckpoint(folder / str(number), "{step}", save_top_k=-1, **saving)
        assert fit(callbacks=saver, **options) == whole
        checkpoints = {int(path.stem.removeprefix("step=")): path for path in (folder / str(number)).iterdir()}
        for step in sorted(checkpoints)[:8]:
            assert fit(checkpoints[step], **options) == whole[step:]
            rank.note("resumed", step)


@pytest.mark.parametrize("workers", [None, 0, 1], ids=["the loader", "a stock DataLoader", "one with a worker"])
def test_lightning_resumes_from_every_kind_of_checkpoint(ds, tmp_path, workers):
    (notes,) = on_ranks(resume_lightning_from_each_checkpoint, ds, tmp_path, workers, world_size=1)
    assert len(notes["resumed"]) == 3 + 3 + 6 + 8 + 3


def resume_hugging_face(rank, ds, folder, step):
    trainer = hugging_face_trainer(rank, ds, folder, gradient_accumulation_steps=2)
    trainer.train(resume_from_checkpoint=str(folder / f"checkpoint-{step}") if step else None)


def test_hugging_face_resumes_under_gradient_accumulation(ds, tmp_path):
    whole = expected_steps(ds, 0, world_size=1)
    for updates, batches in {0: 0, 3: 6, 4: 7, 5: 9}.items():  # An epoch has seven batches and four updates.
        (notes,) = on_ranks(resume_hugging_face, ds, tmp_path, updates, world_size=1)
        assert notes["step"] == whole[batches:]


def stock(loader, **options):
    return DataLoader(loader, batch_size=None, sampler=loader.sampler(), **options)


def other_ways(rank, ds, folder):
    import lightning
    import transformers
    from accelerate import Accelerator, PartialState
    from accelerate.utils.operations import DistributedOperationException

    def gathered_rows(labels):
        try:
            return len(accelerator.gather_for_metrics(torch.as_tensor(labels)))
        except DistributedOperationException:
            return "refused"

    early = training(ds)
    with pytest.raises(sr.UsageError, match=r"WORLD_SIZE=2 shows several processes(?s:.*)train_dataloader"):
        len(early)
    rank.join()
    early[0, 0]  # Workers then inherit the compiled code, instead of each loading it.

    for workers in 1, 2:
        data = stock(training(ds, sr.Loader), num_workers=workers)
        if rank.number == 0:
            next(iter(data))
        for batch in itertools.chain(*[data] * EPOCHS):
            rank.note(f"{workers} workers", trace(batch))
        list(itertools.islice(data, 2))
        with pytest.raises(sr.UsageError, match="set_epoch"):
            list(data)

    trainer, model = lightning_parts(rank)
    trainer.fit(model, stock(training(ds, sr.Loader), num_workers=1))
    trainer, model = lightning_parts(rank, limit_train_batches=2)
    model.training_step = lambda batch: rank.note("short", trace(batch)) or model.model.loss(batch)
    trainer.fit(model, training(ds))
    trainer, model = lightning_parts(rank)
    with pytest.raises(sr.UsageError, match=RIGHT_WAY):
        trainer.fit(model, DataLoader(ds, batch_sampler=training(ds).batch_sampler()))

    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    data = fabric.setup_dataloaders(stock(training(ds), num_workers=1))
    for batch in itertools.chain(*[data] * EPOCHS):
        rank.note("fabric", trace(batch))

    accelerator = Accelerator(cpu=True)
    for data in stock(training(ds), num_workers=1), DataLoader(ds, batch_sampler=training(ds).batch_sampler()):
        with pytest.raises(sr.UsageError, match=RIGHT_WAY):
            accelerator.prepare(data)
    with pytest.raises(sr.UsageError, match="max_pixels"):
        list(sr.torch.loader(ds, 4, max_pixels=200))
    plain = sr.Loader(ds, 4)
    ways = [training(ds), accelerator.prepare(plain), plain.steps(1), stock(plain), stock(plain, num_workers=1)]
    for data in *ways, DataLoader(ds, batch_sampler=plain.batch_sampler()):
        rank.note("gathered", [gathered_rows(batch["label"]) for batch in data])
        assert not PartialState().debug
    for epoch, skipped in enumerate([0, 3, 4]):
        early.set_epoch(epoch)
        for batch in itertools.chain(itertools.islice(early, skipped), accelerator.skip_first_batches(early, skipped)):
            rank.note("skipping", trace(batch))

    args = transformers.TrainingArguments(str(folder), report_to="none", use_cpu=True, disable_tqdm=True)
    with pytest.raises(sr.UsageError, match="get_train_dataloader"):
        transformers.Trainer(Perfect(), args, train_dataset=training(ds)).train()


def test_other_natural_ways_are_right_or_refused(ds, tmp_path):
    ranks = on_ranks(other_ways, ds, tmp_path)
    for topic in "1 workers", "2 workers", "step", "fabric", "skipping":
        assert_whole_epochs(ranks, topic)
        assert [notes[topic] for notes in ranks] == [expected_steps(ds, rank) for rank in range(2)]
    for rank, notes in enumerate(ranks):
        assert notes["short"] == [step for number, step in enumerate(expected_steps(ds, rank)) if number % STEPS < 2]
        assert notes["gathered"] == [[8, 8, "refused", 4]] * 6


def other_ways_alone(rank, ds, folder):
    from accelerate import Accelerator, PartialState
    from lightning_utilities import apply_to_collection

    # This is how strategy="ddp_spawn" hands over the arguments of `fit`.
    (spawned,) = apply_to_collection(pickle.loads(pickle.dumps([training(ds)])), torch.nn.Module, print)
    assert trace(spawned[0, 0]) == expected_steps(ds, 0, world_size=1)[0]

    trainer, model = lightning_parts(rank)
    trainer.fit(model, stock(training(ds), num_workers=1))
    loader = training(ds)
    started = iter(stock(loader, num_workers=1))
    loader.set_epoch(1)
    with pytest.raises(sr.UsageError, match="set after a DataLoader had begun"):
        next(started)

    accelerator, loader = Accelerator(cpu=True), training(ds)
    for data in stock(loader, num_workers=1), DataLoader(ds, batch_sampler=loader.batch_sampler()):
        with pytest.raises(sr.UsageError, match=RIGHT_WAY):
            list(accelerator.prepare(data))
    train, val = accelerator.prepare(training(ds), sr.torch.loader(ds, 4))
    accelerator.register_for_checkpointing(train)  # It is needless, and does no harm.
    list(train), list(itertools.islice(val, 2))
    accelerator.save_state(folder)
    list(train)
    accelerator.load_state(folder)
    assert (train.epoch, len(list(val))) == (1, 7)
    rank.note("sizes", [len(accelerator.gather_for_metrics(batch["label"])) for batch in sr.torch.loader(ds, 10)])
    PartialState().device = torch.device("meta")  # It stands in for a GPU.
    assert next(iter(loader))["image"].is_meta


def test_a_single_process_is_right_or_refused_too(ds, tmp_path):
    (notes,) = on_ranks(other_ways_alone, ds, tmp_path, world_size=1)
    assert (notes["step"], notes["sizes"]) == (expected_steps(ds, 0, world_size=1), [[10, 10, 5]])
