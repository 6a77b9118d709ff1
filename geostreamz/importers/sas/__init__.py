"""The event generators of SAS Event Stream Processing."""

from geostreamz.importers.sas.document import SasGenerator, read_sas

__all__ = ["SasGenerator", "read_sas"]
