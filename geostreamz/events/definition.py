"""The definition of an event: its fields, and which of them play a role."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Self

import pyarrow as pa
from pydantic import StringConstraints, model_validator

from geostreamz.events.field import NUMBER_TYPES, WGS84, Crs, Field, field_at
from geostreamz.events.names import splits
from geostreamz.events.text_tables import as_lines, as_table
from geostreamz.messages import Error, suggest
from geostreamz.options import ByName, Options

READERS: dict[str, Callable[..., "Definition"]] = {}
"""What works out a definition from ``records`` and from a ``layer``. The packages that can read those fill it in."""
_HEADER = ("field", "type", "role", "details")
_WIDEST_DETAIL = 60


class Coordinates(Options):
    """A point made of number fields."""

    x: str
    """The field with the longitude or easting."""
    y: str
    """The field with the latitude or northing."""
    z: str | None = None
    """The field with the height."""
    crs: Crs = WGS84
    """The CRS of the coordinates."""


class Definition(Options):
    """The fields of an event, and the three roles: track id, time and geometry.

    Examples
    --------
    >>> bus = Definition(fields={"id": "string", "speed": "double"}, track_id="id")
    >>> bus["speed"].type
    'double'
    """

    positional = "name"

    name: str = "events"
    """What the definition is called."""
    fields: ByName[Field]
    """The fields, in order."""
    track_id: str | None = None
    """The field that tells one moving thing from another."""
    time: str | None = None
    """The date field that says when the event happened."""
    geometry: Coordinates | str | None = None
    """Where it happened: coordinate fields, or the name of a geometry field."""
    owner: Annotated[str, StringConstraints(pattern=r"^(user|(input|step):.+)$")] = "user"
    """Who made it: ``user``, ``input:NAME`` if inferred, or ``step:NAME`` if derived."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, name: str = "events", **options: Any) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _members_with_roles(cls, options: Any) -> Any:
        """Make a field of its own of each member of a group that has a role."""
        if not (isinstance(options, dict) and isinstance(options.get("fields"), Mapping)):
            return options
        place = options.get("geometry")
        places = [dict(place).get(axis) for axis in "xyz"] if isinstance(place, Mapping | Coordinates) else [place]
        named = (name for name in (options.get("track_id"), options.get("time"), *places) if isinstance(name, str))
        if not (paths := [name for name in named if "." in name and name not in options["fields"]]):
            return options
        fields, members = cls(fields=options["fields"]).fields, {}
        for path in paths:
            if member := field_at(fields, path):
                members[path] = (
                    member if (column := _path_as_read(fields, path)) == path else member.copy(column=column)
                )
        return options | {"fields": {**fields, **members}}

    @model_validator(mode="after")
    def _roles_fit_fields(self) -> Self:
        if not self.fields:
            raise Error("a definition needs at least one field.")
        if "" in self.fields:
            raise Error("a field needs a name.")
        self._check_role("track_id", self.track_id, ("string", *NUMBER_TYPES))
        self._check_role("time", self.time, ("date",))
        if isinstance(self.geometry, Coordinates):
            for axis in "xyz":
                self._check_role(axis, getattr(self.geometry, axis), NUMBER_TYPES)
            if self.geometry.x == self.geometry.y:
                raise Error(f"x and y are both {self.geometry.x!r}. Name two fields.")
        else:
            self._check_role("geometry", self.geometry, ("geometry",))
        return self

    def _check_role(self, role: str, name: str | None, types: tuple[str, ...]) -> None:
        if name is None:
            return
        if name not in self.fields:
            raise Error(f"{role}: there is no field {name!r}. {suggest(name, _paths(self.fields))}")
        if self[name].label not in types:
            raise Error(f"{role}: {name!r} has the type {self[name].label}; it should be {' or '.join(types)}.")

    @classmethod
    def infer(
        cls,
        source: Any,
        *,
        name: str | None = None,
        track_id: str | None = None,
        time: str | None = None,
        x: str | None = None,
        y: str | None = None,
        z: str | None = None,
        geometry: str | None = None,
        crs: Any = None,
        fields: Mapping[str, Any] | None = None,
        format: Any = None,
        guess_roles: bool = False,
    ) -> "Definition":
        """Work out a definition from up to 10,000 records.

        Parameters
        ----------
        source
            A file's path, a DataFrame or GeoDataFrame, or a list of dicts.
        name
            The definition's name. The file's name unless set.
        track_id, time, x, y, z, geometry
            The fields that play each role.
        crs
            The CRS of the coordinates. The source's own, else EPSG:4326, unless set.
        fields
            Choices to make in place of inference, by field: a type, a `Field`, or some of a
            field's options, as in ``{"Heading": {"nulls": [511]}}``.
        format
            The file's format, where its suffix does not tell it.
        guess_roles
            Give roles that are not named to fields with usual names, such as ``lon`` and ``lat``.
        """
        return READERS["records"](**{key: value for key, value in locals().items() if key != "cls"})

    @classmethod
    def from_feature_layer(
        cls,
        layer: Any,
        *,
        name: str | None = None,
        track_id: str | None = None,
        time: str | None = None,
        crs: Any = None,
        **access: Any,
    ) -> "Definition":
        """Ask an ArcGIS layer for its fields. `layer` is a `FeatureLayer`, or a URL with its options as keywords.

        The roles are those of the layer's time settings, and the CRS is the layer's own, unless they are set.
        """
        return READERS["layer"](layer, {"name": name, "track_id": track_id, "time": time, "crs": crs}, access)

    def __getitem__(self, name: str) -> Field:
        if name not in self.fields:
            if field_at(self.fields, str(name)):
                raise Error(f"{name!r} is a member of a group. Make it a field first, with calculate or select.")
            raise Error(f"there is no field {name!r}. {suggest(str(name), _paths(self.fields))}")
        return self.fields[name]

    def at(self, path: str) -> Field:
        """Return a field, or a member of a group that is named with dots, such as ``vehicle.id``."""
        return field_at(self.fields, str(path)) or self[path]

    @cached_property
    def has_members(self) -> bool:
        """Whether a field is a group, or may be read from a member of one."""
        return bool(self.dotted) or any(field.fields for field in self.fields.values())

    @cached_property
    def has_split_times(self) -> bool:
        """Whether a date is read from two columns."""
        return any(field.time_of_day for field in self.fields.values())

    @cached_property
    def dotted(self) -> tuple[str, ...]:
        """The fields whose names have dots, and so may be read from nested values."""
        return tuple(name for name in self.fields if "." in name)

    def __contains__(self, name: object) -> bool:
        return name in self.fields

    @cached_property
    def arrow_schema(self) -> pa.Schema:
        """The schema of this definition's batches."""
        return pa.schema([(name, field.arrow_type) for name, field in self.fields.items()])

    @cached_property
    def no_rows(self) -> pa.RecordBatch:
        """Data with this definition's schema and no rows."""
        return pa.RecordBatch.from_pylist([], schema=self.arrow_schema)

    @property
    def as_read(self) -> "Definition":
        """The definition with each field under the name of the `column` that it is read from."""
        return self.renamed or self

    @cached_property
    def renamed(self) -> "Definition | None":
        """`as_read`, or None if that is the definition itself. One that kept itself could not be compared."""
        if not _has_columns(self.fields):
            return None
        columns: dict[Any, str] = {name: field.column or name for name, field in self.fields.items()}
        geometry = self.geometry
        if isinstance(geometry, Coordinates):
            geometry = geometry.copy(**{axis: columns.get(getattr(geometry, axis)) for axis in "xyz"})
        return self.copy(
            fields=_as_read(self.fields),
            track_id=columns.get(self.track_id),
            time=columns.get(self.time),
            geometry=geometry if isinstance(geometry, Coordinates) else columns.get(geometry),
        )

    @cached_property
    def crs(self) -> str | None:
        """The CRS of the geometry role, if there is one."""
        if isinstance(self.geometry, str):
            return self[self.geometry].crs
        return self.geometry.crs if self.geometry else None

    @cached_property
    def geometry_fields(self) -> tuple[str, ...]:
        """The fields that make up the geometry role."""
        if isinstance(self.geometry, Coordinates):
            return tuple(name for name in (self.geometry.x, self.geometry.y, self.geometry.z) if name)
        return (self.geometry,) if self.geometry else ()

    @cached_property
    def height_field(self) -> str | None:
        """The field that has, or may have, the z of the geometry role."""
        if isinstance(self.geometry, str):
            return None if self[self.geometry].shape == "point" else self.geometry
        return self.geometry.z if self.geometry else None

    @property
    def height_unit(self) -> str | None:
        """The unit of that z, if its field states one."""
        return self[self.height_field].unit if self.height_field else None

    @property
    def role_fields(self) -> tuple[str, ...]:
        """Every field that plays a role."""
        return tuple(name for name in (self.track_id, self.time, *self.geometry_fields) if name)

    @cached_property
    def has_points(self) -> bool:
        """Whether the geometry role holds nothing but points."""
        if isinstance(self.geometry, str):
            return self[self.geometry].shape != "any"
        return self.geometry is not None

    def copy(self, **changes: Any) -> Self:
        """Return a copy that the user owns, with some options changed.

        `fields` replaces all the fields. To change some, use `with_fields`.
        """
        return super().copy(**{"owner": "user", **changes})

    def with_fields(self, fields: Mapping[str, Any]) -> Self:
        """Return a copy with `fields` added, or put in the place of those with their names."""
        if not isinstance(fields, Mapping):
            raise Error(f"fields: it should be a dict, such as {{'speed': 'double'}}, not {fields!r:.80}.")
        return self.copy(fields={**self.fields, **fields})

    def keeping(self, names: list[str]) -> Self:
        """Return a copy with only these fields, in this order. A role goes when its field does."""
        geometry = self.geometry
        if isinstance(geometry, Coordinates) and geometry.z not in names:
            geometry = geometry.copy(z=None)
        return self.copy(
            fields={name: self.at(name) for name in names},
            track_id=self.track_id if self.track_id in names else None,
            time=self.time if self.time in names else None,
            geometry=geometry if all(name in names for name in self.geometry_fields[:2]) else None,
        )

    def for_typed_rows(self) -> Self:
        """Return a copy without the options for parsing a source's text, which must not be applied twice."""
        return self.copy(fields={name: _for_typed_values(field) for name, field in self.fields.items()})

    def holds_same_as(self, other: "Definition") -> bool:
        """Tell whether the two give the same columns and roles, whatever their names and owners."""
        return (
            list(self.fields) == list(other.fields)
            and all(field.holds_same_as(other[name]) for name, field in self.fields.items())
            and (self.track_id, self.time, self.geometry) == (other.track_id, other.time, other.geometry)
        )

    def to_plain(self) -> dict[str, Any]:
        """Return the fields and roles as a service file spells them."""
        plain: dict[str, Any] = {"fields": {name: field.to_plain() for name, field in self.fields.items()}}
        return plain | self.model_dump(mode="json", include={"track_id", "time", "geometry"}, exclude_none=True)

    def is_like(self, other: "Definition") -> bool:
        """Tell whether the two have the same fields, in the same order, and the same roles."""
        return json.dumps(self.to_plain()) == json.dumps(other.to_plain())

    def to_json(self) -> str:
        """Return the whole definition as JSON, which `from_json` reads."""
        return json.dumps({"name": self.name, "owner": self.owner, **self.to_plain()}, indent=2)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read what `to_json` wrote."""
        try:
            plain = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise Error(f"the definition is not valid JSON: {error}.") from None
        if not isinstance(plain, dict):
            raise Error("a definition in JSON is an object with 'fields'.")
        return cls(**plain)

    def __repr__(self) -> str:
        return as_lines(*self._table())

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return as_table(*self._table())

    def _table(self) -> tuple[str, list[tuple[str, ...]]]:
        kind, _, owner = self.owner.partition(":")
        origin = {"user": "yours", "input": f"inferred from {owner}", "step": f"derived by {owner}"}[kind]
        axes = [f"{axis} ({str(self.crs)[:_WIDEST_DETAIL]})" for axis in "xyz"]
        places = zip(self.geometry_fields, ["geometry"] if isinstance(self.geometry, str) else axes, strict=False)
        roles = dict([(self.track_id, "track id"), (self.time, "time"), *places])
        return f"Definition {self.name} ({origin})", [_HEADER, *_rows(self.fields, roles)]


def _for_typed_values(field: Field) -> Field:
    parsing = ("column", "nulls", "format", "time_of_day", "decimal", "thousands", *["unit"] * (field.type == "date"))
    options = {name: getattr(field, name) for name in field.model_fields_set.difference(parsing)}
    if field.fields:
        options["fields"] = {name: _for_typed_values(member) for name, member in field.fields.items()}
    return Field(**options)


def _paths(fields: Mapping[str, Field]) -> list[str]:
    groups = {name: field.fields for name, field in fields.items() if field.fields and not field.many}
    return [*fields, *(f"{name}.{path}" for name, members in groups.items() for path in _paths(members))]


def _rows(fields: Mapping[str, Field], roles: Mapping[str | None, str], prefix: str = "") -> Iterator[tuple[str, ...]]:
    for name, field in fields.items():
        options = field.model_dump(mode="json", exclude_defaults=True, exclude={"type", "many", "fields"})
        details = ", ".join(f"{option}: {str(value)[:_WIDEST_DETAIL]}" for option, value in options.items())
        yield prefix + name, field.label, roles.get(name, ""), details
        yield from _rows(field.fields or {}, {}, f"{prefix}{name}.")


UNKNOWN = Definition("unknown", fields={"unknown": "string"})
"""What the empty batches of a live input carry until it has inferred a definition."""


def _has_columns(fields: Mapping[str, Field]) -> bool:
    return any(field.column or _has_columns(field.fields or {}) for field in fields.values())


def _as_read(fields: Mapping[str, Field]) -> dict[str, Field]:
    """Return fields, and their members, under the names that they are read from."""
    columns: dict[Any, str] = {name: field.column or name for name, field in fields.items()}
    for column, count in Counter(columns.values()).items():
        if count > 1:
            raise Error(f"two fields read the column {column!r}. Read it once, and copy it with calculate.")
    return {
        columns[name]: field.copy(
            column=None,
            time_of_day=columns.get(field.time_of_day, field.time_of_day),
            fields=field.fields and _as_read(field.fields),
        )
        for name, field in fields.items()
    }


def _path_as_read(fields: Mapping[str, Field], path: str) -> str:
    if path in fields:
        return fields[path].column or path
    head, rest = next(split for split in splits(path) if split[0] in fields)
    return f"{fields[head].column or head}.{_path_as_read(fields[head].fields or {}, rest)}"
