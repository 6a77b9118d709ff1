"""The connections that an edit needs. They are made before anything changes, so that a failure changes nothing."""

import asyncio
from collections.abc import Callable
from functools import partial

from geostreamz.connectors.net.listening import Listening
from geostreamz.contracts.input import LiveInput
from geostreamz.messages import about
from geostreamz.runtime.plan import PhysicalNode, Plan
from geostreamz.runtime.reconfigure.reused_tasks import Succession, Tasks
from geostreamz.runtime.sources.live.live_source import LiveSource
from geostreamz.runtime.tasks.output_locks import check_unlocked
from geostreamz.runtime.tasks.sender import SenderTask
from geostreamz.runtime.worker import Worker


class PendingConnections:
    """Connecting may take seconds, so it happens off the loop, while the old graph goes on."""

    def __init__(self, old: Tasks, plan: Plan, heirs: Succession) -> None:
        self.feeds: dict[str, LiveSource] = {}
        self.senders: dict[str, SenderTask] = {}
        self._old, self._plan, self._heirs = old, plan, heirs
        self._displaced: list[LiveSource] = []
        self._worker = Worker("connecting")

    async def connect(
        self,
        feed: Callable[[PhysicalNode], LiveSource],
        sender: Callable[[PhysicalNode], SenderTask | None],
        *,
        listen: bool,
    ) -> None:
        """Connect the outputs, and then the inputs, which may at once take records from their senders."""
        check_unlocked(self._plan, self._old.plan)
        staying = self._heirs.writers.values()
        leaving = [each.node.logical.element for each in self._old.outputs.values() if each not in staying]
        held = {claim for output in leaving for claim in output.claims}
        for name, node in self._plan.items():
            element, kept = node.logical.element, self._heirs.writers.get(name)
            is_new = not (kept and kept.can_serve(node))
            # One that takes over a port opens later, once the output that has it is closed.
            if node.sends and is_new and not element.claims & held:
                if runner := sender(node):
                    self.senders[name] = runner
                    with about(f"output {name}"):
                        await self._worker.do(runner.connect)
            elif node.sends and is_new and isinstance(element, Listening):
                with about(f"output {name}"):
                    await self._worker.do(element.rehearse)
        for name, node in self._plan.items():
            if isinstance(node.logical.element, LiveInput) and name not in self._heirs.feeds:
                with about(f"input {name}"):
                    self.feeds[name], before = feed(node), self._heirs.reopened.get(name)
                    await self._make_way(node.logical.element, before)
                    if before:
                        self.feeds[name].definition = node.carried or before.definition
                        self.feeds[name].put_all([], before.position)
                    if listen:
                        await self._worker.do(self.feeds[name].listen)

    async def abandon(self) -> None:
        """Close what was opened, and let displaced inputs listen again."""
        calls = [feed.close for feed in self.feeds.values()]
        calls += [partial(runner.close, complete=False) for runner in self.senders.values()]
        work = [self._worker.do(call) for call in (*calls, *(feed.listen_again for feed in self._displaced))]
        await asyncio.shield(asyncio.gather(*work, return_exceptions=True))

    def close(self) -> None:
        """End the thread."""
        self._worker.close()

    async def _make_way(self, source: LiveInput, before: LiveSource | None) -> None:
        for feed in self._old.feeds.values():
            if (
                isinstance(feed, LiveSource)
                and feed not in self._heirs.feeds.values()
                and (feed is before or feed.source.claims & source.claims)
            ):
                self._displaced.append(feed)
                await self._worker.do(feed.stop_listening)
