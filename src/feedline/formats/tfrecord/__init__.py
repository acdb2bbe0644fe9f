"""TFRecord files of tf.train.Example or SequenceExample, read and written without TensorFlow."""

from feedline.formats.tfrecord.encoder import TfrecordEncoder
from feedline.formats.tfrecord.layout import Feature
from feedline.formats.tfrecord.source import TfrecordSource

__all__ = ["Feature", "TfrecordEncoder", "TfrecordSource"]
