"""The connections that an edit needs. They are made before anything changes, so that a failure changes nothing."""

import asyncio
from collections.abc import Callable
from functools import partial

from geostreamz.connectors.net.listeners import ListenerOptions
from geostreamz.contracts.input import LiveInput
from geostreamz.loop_thread import Worker
from geostreamz.messages import about
from geostreamz.runtime.dataflow import Tasks
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.reconfigure.reused_tasks import ReusedTasks
from geostreamz.runtime.sources.live.live_source import LiveSource
from geostreamz.runtime.tasks.output_locks import check_unlocked
from geostreamz.runtime.tasks.sender import SenderTask


class PendingConnections:
    """The new sources and senders of an edit. They connect in a thread of their own, while the old graph goes on."""

    def __init__(self, old: Tasks, reused: ReusedTasks) -> None:
        self.sources: dict[str, LiveSource] = {}
        self.senders: dict[str, SenderTask] = {}
        self._old, self._plan, self._reused = old, reused.plan, reused
        self._displaced: list[LiveSource] = []
        self._worker = Worker("connecting")

    async def connect(
        self,
        source: Callable[[PhysicalNode], LiveSource],
        sender: Callable[[PhysicalNode], SenderTask | None],
        *,
        listen: bool,
    ) -> None:
        """Connect the outputs, and then the inputs, which may at once take records from their senders."""
        check_unlocked(self._plan, self._old.plan)
        staying = self._reused.outputs.values()
        leaving = [task.node.logical.element for task in self._old.outputs.values() if task not in staying]
        held = {claim for output in leaving for claim in output.claims}
        for name, node in self._plan.items():
            element, kept = node.logical.element, self._reused.outputs.get(name)
            is_new = not (kept and kept.can_serve(node))
            # One that takes over a port opens later, once the output that has it is closed.
            if node.sends and is_new and not element.claims & held:
                if task := sender(node):
                    self.senders[name] = task
                    with about(f"output {name}"):
                        await self._worker.do(task.connect)
            elif node.sends and is_new and isinstance(element, ListenerOptions):
                with about(f"output {name}"):
                    await self._worker.do(element.check_can_listen)
        for name, node in self._plan.items():
            if isinstance(node.logical.element, LiveInput) and name not in self._reused.sources:
                with about(f"input {name}"):
                    self.sources[name], before = source(node), self._reused.reopened.get(name)
                    await self._make_way(node.logical.element, before)
                    if before:
                        self.sources[name].definition = node.input_definition or before.definition
                        self.sources[name].put_all([], before.position)
                    if listen:
                        await self._worker.do(self.sources[name].listen)

    async def abandon(self) -> None:
        """Close what was opened, and let displaced inputs listen again."""
        calls = [source.close for source in self.sources.values()]
        calls += [partial(task.close, complete=False) for task in self.senders.values()]
        work = [self._worker.do(call) for call in (*calls, *(source.listen_again for source in self._displaced))]
        await asyncio.shield(asyncio.gather(*work, return_exceptions=True))

    def close(self) -> None:
        """End the thread."""
        self._worker.close()

    async def _make_way(self, element: LiveInput, before: LiveSource | None) -> None:
        for source in self._old.sources.values():
            if (
                isinstance(source, LiveSource)
                and source not in self._reused.sources.values()
                and (source is before or source.element.claims & element.claims)
            ):
                self._displaced.append(source)
                await self._worker.do(source.stop_listening)
