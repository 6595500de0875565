"""Every field type. A line here lets a schema hold the type, and exports it from `shardrec`."""

from shardrec.fields.arrays import Array as Array
from shardrec.fields.boxes import Areas as Areas
from shardrec.fields.boxes import Boxes as Boxes
from shardrec.fields.image import Image as Image
from shardrec.fields.instances import InstanceMasks as InstanceMasks
from shardrec.fields.keypoints import Keypoints as Keypoints
from shardrec.fields.labels import Label as Label
from shardrec.fields.labels import Labels as Labels
from shardrec.fields.mask import Mask as Mask
from shardrec.fields.measurements import Depth as Depth
from shardrec.fields.measurements import Disparity as Disparity
from shardrec.fields.measurements import Flow as Flow
from shardrec.fields.opaque import Bytes as Bytes
from shardrec.fields.opaque import Json as Json
from shardrec.fields.opaque import Text as Text
