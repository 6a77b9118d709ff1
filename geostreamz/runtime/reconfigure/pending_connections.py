"""The connections that an edit needs. They are made before anything changes, so that a failure changes nothing."""

import asyncio
from collections.abc import Callable
from functools import partial

from geostreamz.connectors.net.listening import Listening
from geostreamz.contracts.input import LiveInput
from geostreamz.messages import about
from geostreamz.runtime.plan import Plan, Planned
from geostreamz.runtime.sources.live.live_source import LiveFeed
from geostreamz.runtime.task_set import Cast, Succession
from geostreamz.runtime.tasks.output_locks import check_unlocked
from geostreamz.runtime.tasks.sender import SendingRunner
from geostreamz.runtime.worker import Worker


class Newcomers:
    """Connecting may take seconds, so it happens off the loop, while the old graph goes on."""

    def __init__(self, old: Cast, plan: Plan, heirs: Succession) -> None:
        self.feeds: dict[str, LiveFeed] = {}
        self.senders: dict[str, SendingRunner] = {}
        self._old, self._plan, self._heirs = old, plan, heirs
        self._displaced: list[LiveFeed] = []
        self._worker = Worker("connecting")

    async def connect(
        self, feed: Callable[[Planned], LiveFeed], sender: Callable[[Planned], SendingRunner | None], *, listen: bool
    ) -> None:
        """Connect the outputs, and then the inputs, which may at once take records from their senders."""
        check_unlocked(self._plan, self._old.plan)
        staying = self._heirs.writers.values()
        leaving = [each.planned.placed.element for each in self._old.outputs.values() if each not in staying]
        held = {claim for output in leaving for claim in output.claims}
        for name, planned in self._plan.items():
            element, kept = planned.placed.element, self._heirs.writers.get(name)
            is_new = not (kept and kept.can_serve(planned))
            # One that takes over a port opens later, once the output that has it is closed.
            if planned.sends and is_new and not element.claims & held:
                if runner := sender(planned):
                    self.senders[name] = runner
                    with about(f"output {name}"):
                        await self._worker.do(runner.connect)
            elif planned.sends and is_new and isinstance(element, Listening):
                with about(f"output {name}"):
                    await self._worker.do(element.rehearse)
        for name, planned in self._plan.items():
            if isinstance(planned.placed.element, LiveInput) and name not in self._heirs.feeds:
                with about(f"input {name}"):
                    self.feeds[name], before = feed(planned), self._heirs.reopened.get(name)
                    await self._make_way(planned.placed.element, before)
                    if before:
                        self.feeds[name].definition = planned.carried or before.definition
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

    async def _make_way(self, source: LiveInput, before: LiveFeed | None) -> None:
        for feed in self._old.feeds.values():
            if (
                isinstance(feed, LiveFeed)
                and feed not in self._heirs.feeds.values()
                and (feed is before or feed.source.claims & source.claims)
            ):
                self._displaced.append(feed)
                await self._worker.do(feed.stop_listening)
