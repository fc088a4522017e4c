"""Your own Temporal workflow, running steps through Backout. Run it in a scratch folder:

    python own_workflow.py HOST:PORT

Any Temporal server will do, such as the one whose address "backout status" prints.
"""

import asyncio
import os
import sys
import uuid

from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    import backout
    import backout.temporal


@workflow.defn
class Release:
    @workflow.run
    async def run(self, workspace: str, version: str) -> str:
        task = await backout.temporal.start(workspace, f"Release {version}")
        await task.write("VERSION", f"{version}\n")
        await task.shell("mkdir -p dist && cp VERSION dist/")
        check = await task.shell("test -f CHANGELOG.md")
        await task.finish()
        if check.exit_code:
            return f"No changelog. To undo: backout show {await task.rollback('all')}"
        return f"Released {version}."


async def main(address: str) -> None:
    temporal, name = await Client.connect(address), f"release-{uuid.uuid4().hex[:8]}"
    async with backout.connect() as client:
        steps = backout.temporal.activities(client)
        async with Worker(temporal, task_queue=name, workflows=[Release], activities=steps):
            given = [os.getcwd(), "1.2.0"]
            print(
                await temporal.execute_workflow(Release.run, args=given, id=name, task_queue=name)
            )


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
