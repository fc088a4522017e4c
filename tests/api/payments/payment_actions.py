"""A plugin for the service in `payment_server.py`."""

import asyncio
import json
from urllib.request import ProxyHandler, Request, build_opener

from backout import SagaAction


class BlindCharge(SagaAction, name="blind-charge", loses="the fee is not returned"):
    server: str
    customer: str
    cents: int

    async def call(self, path, body=None):
        request = Request(self.server + path, body and json.dumps(body).encode())
        with await asyncio.to_thread(build_opener(ProxyHandler({})).open, request) as answer:
            return json.load(answer)

    async def where(self):
        return self.env.get("PAYMENTS_ACCOUNT", "")

    async def describe(self):
        return f"{self.cents} cents from {self.customer}"

    async def do(self, key):
        return await self.call("/charges", {"key": key, "cents": self.cents})

    async def compensate(self, result, key):
        await self.call("/refunds", {"key": key, "charge": result})

    async def is_compensated(self, result):
        return await self.call(f"/refunded/{result}")


class Charge(BlindCharge, name="charge"):
    async def find(self, key):
        return await self.call(f"/charges/{key}")
