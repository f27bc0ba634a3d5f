"""Model files, LIBSVM's model files, and data files."""

from jaxclf.io.data_files import FileModel, read_data
from jaxclf.io.saving import load, save

__all__ = ["FileModel", "load", "read_data", "save"]
