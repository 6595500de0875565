"""From Cityscapes-style files of mixed sizes to a trained Keras model.

python examples/demo.py OUT
"""

import sys
from pathlib import Path

import keras
from scenes import write_cityscapes

import shardrec
import shardrec.keras
from shardrec.transforms import RandomCrop, RandomFlip

out = Path(sys.argv[1])

print(f"1. Drawing street scenes in {out / 'cityscapes'}")
write_cityscapes(out / "cityscapes")

print(f"2. Converting them to {out / 'shards'}")
shardrec.convert("cityscapes", out / "cityscapes", out / "shards", overwrite=True)
train, val = shardrec.open(out / "shards/train"), shardrec.open(out / "shards/val")

print("3. Reading in NumPy, each sample at its own shape")
for sample in train[:5]:
    print(f"   {sample['key']}: image {sample['image'].shape}, mask {sample['mask'].shape}")

print("4. Training on 400x400 crops")
keras.utils.set_random_seed(0)
classes, ignore = len(train.schema["mask"].names), train.schema["mask"].ignore
model = keras.Sequential(
    [
        keras.Input((None, None, 3), dtype="uint8"),
        keras.layers.Rescaling(1 / 64, offset=-2),
        keras.layers.Conv2D(24, 4, strides=4, activation="relu"),
        keras.layers.Conv2D(classes, 1),
        keras.layers.UpSampling2D(4, interpolation="bilinear"),
    ]
)
model.compile(
    keras.optimizers.Adam(0.02),
    keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=ignore),
    # Padding and ignored pixels have a weight of 0, which Keras applies only to weighted metrics.
    weighted_metrics=["accuracy", keras.metrics.MeanIoU(classes, name="miou", sparse_y_pred=False)],
)
crops = shardrec.keras.dataset(
    train, batch_size=2, x="image", y="mask", shuffle=True, transform=[RandomCrop(400, 400), RandomFlip()]
)
model.fit(crops, epochs=3, shuffle=False, verbose=2)

print("5. Evaluating on whole frames")
frames = shardrec.keras.dataset(val, batch_size=2, x="image", y="mask", pad_multiple=4)
scores = model.evaluate(frames, return_dict=True, verbose=0)
print(f"   accuracy {scores['accuracy']:.3f}, mean IoU {scores['miou']:.3f}")
