"""The event generators of SAS Event Stream Processing."""

from geostreamz.tools.importers.sas.document import SasGenerator, read_sas

__all__ = ["SasGenerator", "read_sas"]
