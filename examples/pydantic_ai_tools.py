"""Pydantic AI tools that are steps. It needs pydantic-ai-slim. Run it in a scratch folder."""

import asyncio

from pydantic_ai import Agent, ModelRetry, RunContext
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

import backout

SCRIPT: list[ToolCallPart | TextPart] = [
    ToolCallPart("write", {"path": "../outside.txt", "content": "3\n"}),
    ToolCallPart("write", {"path": "pool.conf", "content": "size = 3\n"}),
    ToolCallPart("shell", {"command": "echo 'idle = 1' >> pool.conf"}),
    TextPart("The pool is configured."),
]


def scripted(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
    """Stands in for a language model. Its first call is a mistake that Backout refuses."""
    return ModelResponse([SCRIPT[sum(isinstance(each, ModelResponse) for each in messages)]])


agent = Agent(FunctionModel(scripted), deps_type=backout.Task)


@agent.tool
async def write(context: RunContext[backout.Task], path: str, content: str) -> str:
    """Create or replace a file."""
    try:
        return f"Done, as step {(await context.deps.write(path, content)).step}."
    except (backout.StepNotRun, backout.StepFailed) as error:
        raise ModelRetry(str(error)) from None


@agent.tool
async def shell(context: RunContext[backout.Task], command: str) -> str:
    """Run a bash command."""
    try:
        result = await context.deps.shell(command)
    except (backout.StepNotRun, backout.StepFailed) as error:
        raise ModelRetry(str(error)) from None
    return f"Exit code {result.exit_code}\n{result.stdout}{result.stderr}"


async def main(prompt: str) -> None:
    async with backout.connect() as client:
        task = await client.start(title="Pydantic AI")
        task.begin_turn(prompt)
        print((await agent.run(prompt, deps=task)).output)
        print(f"To undo: backout rollback --task {task.id} --turn last")


if __name__ == "__main__":
    asyncio.run(main("Configure the pool"))
