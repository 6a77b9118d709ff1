"""A definition goes to a cluster's workers while the service uses it."""

import io
import pickle

import geostreamz as gs


def test_a_definition_may_be_used_while_it_is_pickled():
    definition, file = gs.Definition(fields={"id": "string", "n": "long"}), io.BytesIO()

    class Pickler(pickle.Pickler):
        def reducer_override(self, value):
            if isinstance(value, gs.Field):
                assert definition.no_rows.num_columns == 2
            return NotImplemented

    Pickler(file).dump(definition)
    assert pickle.loads(file.getvalue()) == definition
