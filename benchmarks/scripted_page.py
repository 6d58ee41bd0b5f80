"""Speaks to `--device web` as its page does, over a real socket on loopback, with as much delay as is asked for."""

import asyncio
import collections
import json
import time

import aiohttp
import numpy as np


class ScriptedPage:
    def __init__(self, web, delay=0.0, jitter=0.0):
        """`delay` is each way, in seconds of the app's own clock, and `jitter` is added or taken off at random."""
        self.web, self.run = web, (loop := asyncio.new_event_loop()).run_until_complete
        self._loop, self._lags = loop, (1000 * (delay - jitter), 1000 * (delay + jitter))
        self._random, self._down, self._up = np.random.default_rng(0), collections.deque(), collections.deque()
        self.hand = {"pose": ((0.2, 1.3, -0.35), (0.0, 0.0, 0.0, 1.0)), "clutch": False, "trigger": 0.0}
        self.held, self.lines, self.received, self.stamp = [], [], 0, 0
        others = web.server.clients
        self.run(self._connect(web.server.url.replace("localhost", "127.0.0.1")))
        until(lambda: len(web.server.clients) > len(others))
        self.client = web.server.clients[-1]

    async def _connect(self, url):
        self._session = aiohttp.ClientSession()
        self.socket = await self._session.ws_connect(f"{url}socket", origin=url.rsplit("/", 2)[0])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.run(self._session.close())
        self._loop.close()

    def message(self, **changes):
        hand = self.hand | {"pose": [*self.hand["pose"][0], *self.hand["pose"][1]]}
        return json.dumps({"stamp": self.stamp, "kind": "phone", "hands": [{}, hand], "held": self.held} | changes)

    def listen(self):
        """Take in all that the app has sent."""
        while self.stamp < self.client.outbox[0]:
            data = self.run(self.socket.receive()).data
            self.received += len(data) + 4
            if isinstance(data, str):
                self.lines = [line[0] for line in json.loads(data)]
            else:
                self.stamp = int(np.frombuffer(data, "<f8", 1)[0])
                self._down.append((self.web.stamp + self._random.uniform(*self._lags), self.stamp))

    def answer(self, stalled=False):
        """Answer the newest frame that has got through. As in TCP, nothing overtakes."""
        self.listen()
        if stamps := self._due(self._down):
            self._up.append((self.web.stamp + self._random.uniform(*self._lags), self.message(stamp=stamps[-1])))
        for text in [] if stalled else self._due(self._up):
            count = len(self.client.inbox)
            self.run(self.socket.send_str(text))
            until(lambda count=count: len(self.client.inbox) > count)

    def _due(self, queue):
        due = []
        while queue and queue[0][0] <= self.web.stamp:
            due.append(queue.popleft()[1])
        return due


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.0005)
