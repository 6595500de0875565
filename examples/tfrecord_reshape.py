"""A TFRecord of mixed sizes fails to reshape. Converted, it trains on crops with nothing rescaled.

python examples/tfrecord_reshape.py OUT
"""

import re
import sys
from pathlib import Path

import tensorflow as tf
from scenes import scene

import shardrec
import shardrec.tf
from shardrec.transforms import RandomCrop

out = Path(sys.argv[1])
out.mkdir(parents=True, exist_ok=True)
record = str(out / "train.tfrecord")

with tf.io.TFRecordWriter(record) as writer:
    for number, (height, width) in enumerate([(800, 800), (540, 1035), (600, 900), (800, 800)]):
        drawn, example = scene(number, (height, width)), tf.train.Example()
        features = example.features.feature
        features["height"].int64_list.value.append(height)
        features["width"].int64_list.value.append(width)
        features["image_raw"].bytes_list.value.append(drawn.image.tobytes())
        features["mask_raw"].bytes_list.value.append(drawn.label_ids.tobytes())
        writer.write(example.SerializeToString())


# The failure. A record holds bare bytes, so the reader has to supply their shape, and supplies one for all.
def parse(serialized):
    raw = tf.io.parse_single_example(serialized, {"image_raw": tf.io.FixedLenFeature([], tf.string)})["image_raw"]
    image = tf.reshape(tf.io.decode_raw(raw, tf.uint8), (800, 800, 3))
    return tf.image.random_crop(image, (400, 400, 3))


try:
    for images in tf.data.TFRecordDataset(record).map(parse).batch(2):
        print("TFRecord:", images.shape)
except tf.errors.InvalidArgumentError as error:
    print("TFRecord:", re.search("Input to reshape.*", error.message)[0])

# The cure. On the command line: shardrec convert tfrecord train.tfrecord shards
shardrec.convert("tfrecord", record, out / "shards", overwrite=True)
ds = shardrec.open(out / "shards/train")
print("shardrec: stored shapes", ds.shapes("image").tolist())
for images, masks in shardrec.tf.dataset(ds, batch_size=2, x="image", y="mask", transform=RandomCrop(400, 400)):
    print("shardrec: crops", images.shape, masks.shape)
