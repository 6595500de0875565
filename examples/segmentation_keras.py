"""BiSeNet-style segmentation: random scale, crop and flip in training, and whole frames in evaluation.

python examples/scenes.py out               or: shardrec convert cityscapes SOURCE out
python examples/segmentation_keras.py out   on any back end, such as KERAS_BACKEND=jax
"""

import argparse
from pathlib import Path

import keras
from keras import layers

import shardrec
import shardrec.keras
from shardrec.transforms import RandomCrop, RandomFlip, RandomScale


def block(x, filters, stride=1):
    x = layers.Conv2D(filters, 3, stride, padding="same", use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.8)(x))


def attend(x):
    """Weigh each channel by what the whole image holds."""
    summary = layers.GlobalAveragePooling2D(keepdims=True)(x)
    return x * layers.Conv2D(x.shape[-1], 1, activation="sigmoid")(summary)


def bisenet(classes, width=8):
    """A shallow path keeps detail at 1/8 of the size, and a deep one gathers context at 1/32."""
    image = keras.Input((None, None, 3), dtype="uint8")
    stem = block(block(layers.Rescaling(1 / 255)(image), width, 2), 2 * width, 2)
    detail = block(stem, 4 * width, 2)
    context = attend(block(block(block(stem, 2 * width, 2), 2 * width, 2), 2 * width, 2))
    fused = block(layers.Concatenate()([detail, layers.UpSampling2D(4, interpolation="bilinear")(context)]), 4 * width)
    logits = layers.Conv2D(classes, 1)(fused + attend(fused))
    return keras.Model(image, layers.UpSampling2D(8, interpolation="bilinear")(logits))


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path, help="a folder with the datasets train and val")
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--crop", type=int, default=256, help="a multiple of 32")
args = parser.parse_args()

train, val = shardrec.open(args.data / "train"), shardrec.open(args.data / "val")
classes, ignore = len(train.schema["mask"].names), train.schema["mask"].ignore

# Only the pixels under the crop are resampled. Where a scaled image is smaller than it, the mask is `ignore`.
augment = [RandomScale(0.5, 2.0), RandomCrop(args.crop, args.crop), RandomFlip()]
crops = shardrec.keras.dataset(
    train, args.batch_size, x="image", y="mask", shuffle=True, tail="drop", transform=augment
)
frames = shardrec.keras.dataset(val, 1, x="image", y="mask", pad_multiple=32)

keras.utils.set_random_seed(0)
model = bisenet(classes)
model.compile(
    keras.optimizers.Adam(keras.optimizers.schedules.PolynomialDecay(0.02, args.epochs * len(crops), power=0.9)),
    keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=ignore),
    # Padding and ignored pixels have a weight of 0, which Keras applies only to weighted metrics.
    weighted_metrics=["accuracy", keras.metrics.MeanIoU(classes, name="miou", sparse_y_pred=False)],
)
model.fit(crops, epochs=args.epochs, shuffle=False, verbose=2)
scores = model.evaluate(frames, return_dict=True, verbose=0)
print(f"accuracy {scores['accuracy']:.3f}, mean IoU {scores['miou']:.3f}")
