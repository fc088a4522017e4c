"""Steps of a real worker, whose later looks come from events."""

import stat


async def test_the_workspace_s_own_mode_comes_back(client, in_process):
    workspace = in_process.workspace
    workspace.chmod(0o750)
    task = await client.start(workspace)
    await task.shell("chmod 777 .")

    rollback = await task.rollback("all")
    await rollback.confirm((await rollback.state()).plan)
    await rollback.wait()

    assert stat.S_IMODE(workspace.stat().st_mode) == 0o750


async def test_removing_the_states_of_terraform_s_workspaces_is_listed(client, in_process):
    task = await client.start(in_process.workspace)
    folder = "terraform.tfstate.d/prod"
    made = await task.shell(f"mkdir -p {folder} && echo state > {folder}/terraform.tfstate")
    removed = await task.shell("rm -r terraform.tfstate.d")

    assert made.changes == ()
    assert [(change.label, change.reversibility) for change in removed.changes] == [
        (f"deleted {folder}/terraform.tfstate", "manual")
    ]
