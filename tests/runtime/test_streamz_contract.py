"""What the runtime relies on in streamz beyond its documented interface."""

import asyncio
import subprocess
import sys

import pytest
from streamz import Stream
from tornado.ioloop import IOLoop


def test_emit_tells_who_sent_and_returns_what_downstream_nodes_return():
    class Node(Stream):
        def update(self, x, who=None, metadata=None):
            return [(self.name, who.name, x)]

    source = Stream(stream_name="source")
    nodes = [Node(upstreams=[source], stream_name=name) for name in "ab"]
    assert source._emit(1) == [(node.name, "source", 1) for node in nodes]


def test_a_node_stays_on_the_loop_that_it_is_given():
    async def build():
        return Stream(upstreams=[], loop=IOLoop.current(), asynchronous=True).loop is IOLoop.current()

    assert asyncio.run(build())


@pytest.mark.slow
def test_importing_the_engine_imports_neither_streamz_nor_a_widget_library():
    code = "import sys, geostreamz.cli; print(sorted({'streamz', 'ipywidgets', 'ipyleaflet'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
