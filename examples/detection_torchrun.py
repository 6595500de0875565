"""Detection on several processes, with an evaluation that counts each image once, and resume in mid-epoch.

python examples/scenes.py out
torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/detection_torchrun.py out out/checkpoint.pt

Stop it at any time: the same command carries on, also with another number of processes.
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F

import shardrec
import shardrec.torch
from shardrec.transforms import RandomFlip, ResizeShortest, boxes_to_source

STRIDE = 8


class Detector(nn.Module):
    """Each cell of a grid predicts its class, or 0 for none, and its distances to the sides of its object."""

    def __init__(self, classes):
        super().__init__()
        layers = [nn.Conv2d(3, 24, STRIDE, STRIDE), nn.ReLU()]
        for dilation in (1, 2):
            layers += [nn.Conv2d(24, 24, 3, padding="same", dilation=dilation), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Conv2d(24, 4 + 1 + classes, 1))

    def forward(self, images):
        """For (N, H, W, C) images: the cells' centres, and each image's boxes and class logits, cell by cell."""
        grid = self.layers(images.permute(0, 3, 1, 2) / 64 - 2)
        centres = (torch.cartesian_prod(*map(torch.arange, grid.shape[2:])).flip(1) + 0.5) * STRIDE
        cells = grid.flatten(2).transpose(1, 2)
        reach = F.softplus(cells[..., :4]) * STRIDE
        return centres, torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], dim=-1), cells[..., 4:]


def iou(a, b):
    overlap = (a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])).clamp(min=0).prod(-1)
    return overlap / ((a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - overlap)


def with_objects(ds):
    """The fields that detection needs. Without `iscrowd`, COCO's crowds would pass for single objects."""
    return ds.select(*(name for name in ("image", "boxes", "labels", "iscrowd", "image_id") if name in ds.schema))


def loss_of(model, batch):
    centres, boxes, logits = model(batch["image"])
    # Padding is boxes without area, which hold no cell, and crowds are made the same.
    truth = batch["boxes"] * ~batch["iscrowd"][..., None] if "iscrowd" in batch else batch["boxes"]
    # One more such box keeps a batch without objects from being empty.
    truth, labels = F.pad(truth, (0, 0, 0, 1)), F.pad(batch["labels"], (0, 1))
    inside = (centres[:, None] > truth[:, None, :, :2]) & (centres[:, None] < truth[:, None, :, 2:])
    found, owner = inside.all(-1).max(-1)
    misfit = 1 - iou(boxes[found], truth.take_along_dim(owner[..., None], 1)[found])
    wanted = (labels.gather(1, owner) + 1) * found
    return F.cross_entropy(logits.transpose(1, 2), wanted) + misfit.sum() / max(len(misfit), 1)


def detect(boxes, logits):
    """One image's confident boxes and their labels, after non-maximum suppression."""
    scores, labels = logits.softmax(-1)[:, 1:].max(-1)
    kept = []
    for cell in scores.argsort(descending=True)[: (scores > 0.7).sum()].tolist():
        if not (iou(boxes[cell], boxes[kept]) > 0.1).any():
            kept.append(cell)
    return boxes[kept], labels[kept]


@torch.no_grad()
def evaluate(model, val):
    """Every rank takes the same number of steps, and `gather` joins their counts for the real samples."""
    counts = []
    for batch in shardrec.torch.loader(val, 1, transform=ResizeShortest(128), full_size=["boxes"]):
        _, (truth,) = shardrec.torch.detection_targets(batch)  # Its labels count from 1, and crowds are left out.
        _, boxes, logits = model(batch["image"])
        boxes, labels = detect(boxes[0], logits[0])
        boxes = torch.from_numpy(boxes_to_source(boxes, batch["source_mapping"][0]))
        matches = (iou(truth["boxes"][:, None], boxes) > 0.5) & (truth["labels"][:, None] == labels + 1)
        counts.append(shardrec.torch.gather(batch, torch.tensor([[1, len(matches), len(boxes), matches.any(1).sum()]])))
    return "{} images, {} objects, {} detections, {} correct".format(*torch.cat(counts).sum(0).tolist())


def main(args):
    dist.init_process_group("gloo")  # Loaders take their rank from it.
    train, val = (with_objects(shardrec.open(args.data / split)) for split in ("train", "val"))
    augment = [ResizeShortest([112, 128, 144]), RandomFlip()]
    size = args.batch_size // dist.get_world_size()
    loader = shardrec.torch.loader(train, size, shuffle=True, tail="drop", buckets=2, transform=augment)

    torch.manual_seed(0)
    model = Detector(len(train.schema["labels"].names))
    parts = {"model": model, "optimizer": (optimizer := torch.optim.Adam(model.parameters(), 0.005)), "loader": loader}
    if args.checkpoint.exists():
        for name, state in torch.load(args.checkpoint).items():
            parts[name].load_state_dict(state)
        report("Resuming at epoch {epoch}, step {step}".format(**loader.state_dict()))

    parallel, steps = nn.parallel.DistributedDataParallel(model), 0
    while loader.epoch < args.epochs:
        for batch in loader:
            optimizer.zero_grad()
            loss_of(parallel, batch).backward()
            optimizer.step()
            steps += 1
            if dist.get_rank() == 0 and steps % args.save_every == 0:
                save(parts, args.checkpoint)
            if steps == args.stop_after:
                return
    if dist.get_rank() == 0:
        save(parts, args.checkpoint)
    report(evaluate(model, val))


def save(parts, path):
    torch.save({name: part.state_dict() for name, part in parts.items()}, path.with_suffix(".tmp"))
    path.with_suffix(".tmp").replace(path)


def report(line):
    if dist.get_rank() == 0:
        print(line)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with the datasets train and val")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--batch-size", type=int, default=4, help="over all processes")
    parser.add_argument("--save-every", type=int, default=10, metavar="STEPS")
    parser.add_argument("--stop-after", type=int, metavar="STEPS", help="to try out resuming")
    main(parser.parse_args())
    dist.barrier()
    dist.destroy_process_group()
