"""The editor of map_fields steps."""

from geostreamz_widgets.field_mapper.mapper import FieldMapper

__all__ = ["FieldMapper"]
